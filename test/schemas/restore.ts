import { restore } from "../../lib/index.ts";
import { difference, observe } from "./observe.ts";

/*
 * Restores every run, the last first, and looks for each row that a policy with undo deleted. It must be back as it was,
 * or the restore must have said that something is not.
 */

/** Returns what is wrong, and how many rows were found back. With `byKey`, one family of each run comes back ahead of the rest. */
export async function restoreRuns(db, runs, byKey: boolean) {
  const { file, schema } = runs.at(-1).world;
  const reports = [];
  for (const { result } of runs.toReversed()) {
    const saving = result.policies.filter(({ name, rows }) => file.policies[name].undo && rows > 0);
    if (saving.length === 0) continue;
    const options = { database: db.url, runId: result.runId };
    const [one] =
      await db.sql`select policy, roots[1] as key from retention.undo_changes join retention.undo_chunks on change_id = id
      where run_id = ${result.runId} and change -> 'root' = 'true' and roots[1] not like '%(%' order by id limit 1`;
    const parts = one && JSON.parse(one.key);
    if (byKey && parts?.length === 1) await restore({ ...options, policies: [one.policy], keys: parts });
    reports.push(await restore(options));
  }

  const now = await observe(db.sql, schema);
  const steps = runs
    .flatMap((run) => run.steps)
    .map((step) => ({ ...step, ...difference(step.before, step.after) }));
  // What another step wrote to a row before it went is not this policy's to take back.
  const rewritten = new Set(
    steps.flatMap(({ changed }) =>
      changed.flatMap(({ row, columns }) => columns.map((each) => `${row.id} ${each}`)),
    ),
  );
  const saved = steps
    .flatMap(({ policy, gone }) => (file.policies[policy].undo ? gone : []))
    .filter(({ table }) => !file.tables?.[table]?.derived);

  const faults = saved.flatMap(({ id, values }) => {
    const back = now.get(id);
    if (!back) return `${id} is not back`;
    // An earlier batch of the same step may have raised the counter before the row was saved.
    const isRaised = (each) => each === "lost" && Number(back.values.lost) > Number(values.lost);
    const wrong = Object.keys(values).filter(
      (each) =>
        each in back.values &&
        back.values[each] !== values[each] &&
        !rewritten.has(`${id} ${each}`) &&
        !isRaised(each),
    );
    return wrong.map((each) => `${id} is back with ${each} = ${back.values[each]}, and had ${values[each]}`);
  });
  const conflicts = reports
    .flatMap(({ policies }) => policies.map((each) => each.conflicts))
    .reduce((a, b) => a + b, 0);
  const missing = faults.filter((fault) => fault.endsWith("not back"));
  return {
    restored: saved.length - missing.length,
    faults: conflicts >= missing.length ? faults.filter((fault) => !missing.includes(fault)) : faults,
  };
}
