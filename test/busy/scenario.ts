// All that touches the product: its public functions and its log.

import { restore, run, stats } from "../../lib/index.ts";
import { endUndo } from "../support/undo.ts";
import { observe } from "./application.ts";
import { dueItems, faultsAfterRestore, faultsAfterRun, faultsAtRest } from "./oracle.ts";
import { whileBusy, whileLocking } from "./writers.ts";

const optionsOf = ({ shape, url, records }) => ({
  handlers: { forget: (rows) => rows.map(({ id, token = `note-${id}` }) => records.delete(token)) },
  database: url,
  config: {
    version: 1,
    rekognition: { callsPerSecond: 1000 },
    tables: shape.tables,
    policies: { items: shape.policy },
  },
});

export async function runPolicy(app, onBatch = () => {}) {
  const onEvent = ({ type }) => type === "batch" && onBatch();
  const { error, runId, policies } = await run({ ...optionsOf(app), onEvent });
  if (error) throw error;
  const [{ status, rows, errors, alsoDeleted }] = policies;
  if (runId === null) throw new Error(errors.join("\n"));
  return { runId, status, rows, errors, alsoDeleted };
}

/** What is there now, and what the product says of `results`, its runs so far. */
export async function observeRuns(app, results) {
  const log = await app.sql`select run_id, sum(rows)::int as rows from retention.cleanup_log group by run_id`;
  const loggedBy = ({ runId }) => log.find(({ run_id }) => run_id === runId)?.rows ?? 0;
  return {
    ...(await observe(app)),
    runs: results.map((result) => ({ ...result, logged: loggedBy(result) })),
    statsRows: (await stats({ database: app.sql })).total.rows,
  };
}

async function restoreAll(app, results) {
  const conflicts = [];
  for (const { runId } of results
    .filter(({ rows, alsoDeleted }) => rows + alsoDeleted.length > 0)
    .reverse()) {
    const { policies } = await restore({ ...optionsOf(app), runId });
    conflicts.push(...policies.flatMap(({ conflictDetails }) => conflictDetails));
  }
  return conflicts;
}

/** A busy run, quiet ones until nothing is due, and a restore of them all or the end of their undo. Yields the faults after each. */
export async function* play(app) {
  const { shape, ledger } = app;
  const results = [];
  let seen = { rows: [...ledger.items.values()] };

  async function judge(running) {
    const due = dueItems(shape, ledger, seen);
    results.push(await running());
    seen = await observeRuns(app, results);
    return faultsAfterRun(shape, ledger, seen, due);
  }

  yield ["the busy run", await judge(() => whileBusy(app, (onBatch) => runPolicy(app, onBatch)))];

  const cap = shape.policy.pace?.rowsPerRun ?? Infinity;
  const quietRuns = 1 + Math.floor(dueItems(shape, ledger, seen).length / cap);
  for (let count = 1; count <= quietRuns; count++)
    yield [`quiet run ${count}`, await judge(() => runPolicy(app))];
  yield ["the last run", faultsAtRest(shape, ledger, seen)];

  if (!shape.policy.undo) return;
  if (app.random.chance(0.3)) {
    await endUndo(app.sql);
    results.push(await runPolicy(app));
    yield [
      "the end of the undo",
      faultsAfterRun({ ...shape, hasUndoEnded: true }, ledger, await observeRuns(app, results), []),
    ];
    return;
  }
  const conflicts = await whileLocking(app, () => restoreAll(app, results));
  yield ["restore", faultsAfterRestore(ledger, await observe(app), conflicts)];
}
