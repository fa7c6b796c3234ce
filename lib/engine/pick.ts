import { chunks } from "../lists.ts";
import { withoutBlocked } from "../postgres/blocked.ts";
import { settleGroups } from "../postgres/cohort.ts";
import { inside, type Transaction } from "../postgres/database.ts";
import type { Row } from "../postgres/rows.ts";
import { isExternalStep, type Rule } from "../postgres/rule.ts";
import { hold, spend, TABLE_BUDGET } from "../state/budgets.ts";
import { addJobs, troubledKeys } from "../state/jobs.ts";
import type { Run } from "../state/runs.ts";
import type { Slice } from "../state/types.ts";
import { budgetName } from "./guard.ts";
import { serviceOf } from "./services.ts";
import { jobFor, ROWS_PER_SEARCH } from "./split.ts";
import { rowsOf, stretchesOf } from "./stretch.ts";

/**
 * Turns rows into jobs that name their rows. A call to AWS cannot be rolled back when a budget turns out
 * to be spent, so such a policy draws on the guard's budget and on its cap here, before any job runs.
 */
export async function pickRows(
  tx: Transaction,
  run: Run,
  rule: Rule,
  found: AsyncIterable<Row[]> | Row[][],
  cap: number,
  leftovers?: true,
): Promise<void> {
  const id = { runId: run.id, policy: rule.policy.name };
  const rowsPerJob = Math.min(...rule.steps.filter(isExternalStep).map((step) => serviceOf(step).rowsPerJob));
  let room = cap;
  let picked: string[] = [];

  async function pick(rows: Row[], isLast: boolean): Promise<void> {
    const taken = rows.slice(0, Math.max(0, room));
    const amounts = new Map([[TABLE_BUDGET, taken.length]]);
    for (const name of taken.flatMap(({ group }) => (group.length > 0 ? [budgetName(group)] : []))) {
      amounts.set(name, (amounts.get(name) ?? 0) + 1);
    }
    const over = taken.length > 0 ? await spend(tx, id, amounts) : [];
    if (over.length > 0) await hold(tx, id, over);
    const allowed = over.includes(TABLE_BUDGET)
      ? []
      : taken.filter(({ group }) => !over.includes(budgetName(group)));
    room -= allowed.length;

    const jobs = chunks([...picked, ...allowed.map(({ key }) => key)], rowsPerJob);
    picked = (!isLast && jobs.pop()) || [];
    await addJobs(
      tx,
      id,
      jobs.map((keys) => jobFor(rule, { kind: "keys", keys, leftovers })),
    );
  }

  // Rows that failed before go last, and take turns, so that they cannot use up a cap and starve the rest.
  const turns = new Map(
    (cap < Infinity ? await troubledKeys(tx, id.policy) : []).map((key, turn) => [key, turn]),
  );
  const troubled: Row[] = [];
  for await (const rows of found) {
    troubled.push(...rows.filter(({ key }) => turns.has(key)));
    await pick(
      rows.filter(({ key }) => !turns.has(key)),
      false,
    );
    if (room <= 0) break;
  }
  await pick(
    troubled.sort((a, b) => (turns.get(a.key) ?? 0) - (turns.get(b.key) ?? 0)),
    true,
  );
}

export async function* unblockedRows(
  tx: Transaction,
  run: Run,
  rule: Rule,
  slices: Slice[],
): AsyncGenerator<Row[]> {
  const database = inside(tx);
  for (const slice of slices.filter((each) => each.kind !== "keys")) {
    for await (const stretch of stretchesOf(database, rule, slice, () => ROWS_PER_SEARCH)) {
      const { cohorts, failures } = await settleGroups(database, rule, run.now, stretch.groups);
      if (failures[0]) throw failures[0].error;
      for (const cohort of cohorts) {
        for await (const rows of rowsOf(database, cohort, stretch))
          yield await withoutBlocked(tx, cohort, rows);
      }
    }
  }
}
