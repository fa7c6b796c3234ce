import { sum } from "../lists.ts";
import { toInterval } from "../policy/duration.ts";
import { type Counts, checkConstraints } from "../postgres/batch.ts";
import type { Undo } from "../postgres/change.ts";
import { setLockTimeout, type Transaction } from "../postgres/database.ts";
import { groupLabel } from "../postgres/groups.ts";
import { leavesDatabase } from "../postgres/rule.ts";
import { hold, spend, TABLE_BUDGET } from "../state/budgets.ts";
import { writeLog } from "../state/log.ts";
import { countBatch, type ResourceCounts } from "../state/runs.ts";
import { undoFor } from "../state/undo.ts";
import { budgetName } from "./guard.ts";
import { afterBatch, timeoutOf } from "./sizing.ts";
import { Halt, type Work } from "./work.ts";

/** Far below `deadlock_timeout`, so that it is always we who give way. */
const LOCK_TIMEOUT_MS = 50;
/** Our own rows are held only by another batch that is about to commit. */
const STATE_LOCK_TIMEOUT_MS = 5_000;

export interface Effect {
  counts: Counts;
  resources?: ResourceCounts;
  /** Copies that were dropped for a row that was there already. */
  conflicts?: number;
}

/** A batch was rolled back because it would have passed the guard's limit for some of its groups. */
export class Overdrawn extends Error {
  readonly budgets: string[];

  constructor(budgets: string[]) {
    super("overdrawn");
    this.budgets = budgets;
  }
}

/**
 * The one transaction in which user data changes. The change, its undo record, its draw on the guard's
 * budget, its count and its log entries commit together or not at all.
 */
export async function commitBatch(
  work: Work,
  change: (tx: Transaction, undo: Undo | undefined) => Promise<Effect>,
): Promise<number> {
  const { engine, id, tally } = work;
  const { undo } = work.rule.policy;
  const started = performance.now();
  const options = {
    lockTimeoutMs: LOCK_TIMEOUT_MS,
    statementTimeoutMs: timeoutOf(work.sizing),
    revisits: true,
  };

  const { rows, batch } = await engine.database
    .transaction(async (tx) => {
      const effect = await change(tx, undo && undoFor(id, toInterval(undo)));
      return record(tx, work, effect, performance.now() - started);
    }, options)
    .catch((error: unknown) => holdIfOverdrawn(work, error));

  const durationMs = performance.now() - started;
  work.sizing = afterBatch(work.sizing, rows, durationMs);
  tally.batches += 1;
  if (rows > 0) {
    Object.assign(tally, { rows: tally.rows + rows, owesPause: true, streak: 0 });
    engine.observe({ type: "batch", ...id, batch, rows, durationMs: Math.round(durationMs) });
  }
  return rows;
}

async function record(
  tx: Transaction,
  { run, id, jobId, rule, pace }: Work,
  { counts, resources, conflicts = 0 }: Effect,
  durationMs: number,
): Promise<{ rows: number; batch: number }> {
  const changed = [...counts].filter(([, count]) => count > 0);
  const rows = sum(changed.map(([, count]) => count));
  if (rows === 0 && !resources) return { rows, batch: 0 };
  await checkConstraints(tx);
  await setLockTimeout(tx, STATE_LOCK_TIMEOUT_MS);

  await writeLog(
    tx,
    run,
    id.policy,
    changed.map(([{ values, tenant }, count]) => ({
      job: jobId,
      group: groupLabel(values),
      tenant,
      rows: count,
      durationMs: (durationMs * count) / rows,
    })),
  );
  // The rows of a policy that leaves the database were drawn when they were picked.
  const draws = !leavesDatabase(rule);
  if (draws) {
    const amounts = new Map(changed.map(([{ values }, count]) => [budgetName(values), count])).set(
      TABLE_BUDGET,
      rows,
    );
    const over = await spend(tx, id, amounts);
    if (over.length > 0) throw new Overdrawn(over);
  }
  const totals = await countBatch(tx, id, rows, resources, { conflicts });
  // Only a twin delivery can have taken the room since the checkpoint. It will carry on.
  if (draws && totals.rows > (pace.rowsPerRun ?? Infinity)) throw new Halt("done");
  return { rows, batch: totals.batches };
}

async function holdIfOverdrawn(work: Work, error: unknown): Promise<never> {
  if (!(error instanceof Overdrawn)) throw error;
  await work.engine.database.transaction((tx) => hold(tx, work.id, error.budgets));
  for (const budget of error.budgets) work.held.add(budget);
  throw work.held.has(TABLE_BUDGET) ? new Halt("held") : error;
}
