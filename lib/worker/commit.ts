import { sum } from "../core/lists.ts";
import { toInterval } from "../policy/values/duration.ts";
import { checkConstraints, setLockTimeout, type Transaction } from "../postgres/client/database.ts";
import type { Counts } from "../postgres/rule/count.ts";
import { groupId, groupLabel } from "../postgres/rule/groups.ts";
import { leavesDatabase } from "../postgres/rule/rule.ts";
import { hold, spend, TABLE_BUDGET } from "../state/budgets.ts";
import { writeLog } from "../state/log.ts";
import { countBatch, type ResourceCounts } from "../state/runs.ts";
import { undoFor } from "../state/undo.ts";
import type { Undo } from "../undo/change.ts";
import type { Outcome, Turn } from "./task.ts";

/** Far below `deadlock_timeout`, so that it is always we who give way. */
const LOCK_TIMEOUT_MS = 50;
/** Our own rows are held only by another batch that is about to commit. */
const STATE_LOCK_TIMEOUT_MS = 5_000;

/** What a batch did in its transaction, and whatever else it has to tell. */
export interface Effect extends Outcome {
  /** The policy's rows that it finished. */
  rows?: Counts;
  resources?: ResourceCounts;
  counts?: Record<string, number>;
}

/**
 * The one transaction in which user data changes. The change, its undo record, its draw on the guard's
 * budget, its count and its log entries commit together or not at all.
 */
export async function commitBatch(
  turn: Turn,
  change: (tx: Transaction, undo: Undo | undefined) => Promise<Effect>,
): Promise<Outcome> {
  const { engine, id, rule } = turn;
  const started = performance.now();
  const options = { lockTimeoutMs: LOCK_TIMEOUT_MS, statementTimeoutMs: turn.timeoutMs, revisits: true };

  const { effect, verdict } = await engine.database.transaction(async (tx) => {
    const effect = await change(tx, rule.policy.undo && undoFor(id, toInterval(rule.policy.undo)));
    const verdict = await record(tx, turn, effect, performance.now() - started);
    if (!("batch" in verdict)) await tx.rollback();
    return { effect, verdict };
  }, options);

  if ("overdrawn" in verdict) {
    await engine.database.transaction((tx) => hold(tx, id, verdict.overdrawn));
    return { held: verdict.overdrawn, stop: verdict.overdrawn.includes(TABLE_BUDGET) ? "held" : undefined };
  }
  // Only a twin delivery can have taken the room since the gates were asked. It will carry on.
  if ("overCap" in verdict) return { stop: "done" };

  const { rows: _rows, resources: _resources, counts = {}, ...outcome } = effect;
  const ms = performance.now() - started;
  if (verdict.rows > 0) engine.observe({ type: "batch", ...id, ...verdict, durationMs: Math.round(ms) });
  return { ...outcome, batch: { rows: verdict.rows, ms, counts } };
}

async function record(
  tx: Transaction,
  { run, id, jobId, rule, pace }: Turn,
  { rows: byGroup = new Map(), resources, counts }: Effect,
  durationMs: number,
): Promise<{ rows: number; batch: number } | { overdrawn: string[] } | { overCap: true }> {
  const changed = [...byGroup].filter(([, count]) => count > 0);
  const rows = sum(changed.map(([, count]) => count));
  if (rows === 0 && !resources && !Object.values(counts ?? {}).some(Boolean)) return { rows, batch: 0 };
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
    const amounts = new Map(changed.map(([{ values }, count]) => [groupId(values), count])).set(
      TABLE_BUDGET,
      rows,
    );
    const over = await spend(tx, id, amounts);
    if (over.length > 0) return { overdrawn: over };
  }
  const totals = await countBatch(tx, id, rows, resources, counts);
  return draws && totals.rows > (pace.rowsPerRun ?? Infinity)
    ? { overCap: true }
    : { rows, batch: totals.batches };
}
