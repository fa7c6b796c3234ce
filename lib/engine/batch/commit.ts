import { addCounts, sum } from "../../core/lists.ts";
import { toInterval } from "../../policy/values/duration.ts";
import { checkConstraints, setLockTimeout, type Transaction } from "../../postgres/client/database.ts";
import { hasKeyIn } from "../../postgres/rows.ts";
import { all } from "../../postgres/sql.ts";
import { type Counts, countUpTo } from "../../rule/count.ts";
import { deletedFrom } from "../../rule/family/links.ts";
import { groupId, groupLabel } from "../../rule/groups.ts";
import { isPending } from "../../rule/predicate.ts";
import { leavesDatabase, type Recorders, removesRows, topOf } from "../../rule/rule.ts";
import { archiveFor } from "../../saved/record-for-archive.ts";
import { undoFor } from "../../saved/records.ts";
import { hold, spend, TABLE_BUDGET } from "../../state/budgets.ts";
import { writeLog } from "../../state/log.ts";
import { notePartial } from "../../state/partial.ts";
import { countBatch, type ResourceCounts } from "../../state/runs.ts";
import { holdsAll } from "../run/guard.ts";
import type { Outcome, Turn } from "../worker/task.ts";

/** Far below `deadlock_timeout`, so that it is always we who give way. */
const LOCK_TIMEOUT_MS = 50;
/** Our own rows are held only by another batch that is about to commit. */
const STATE_LOCK_TIMEOUT_MS = 5_000;

/** What a batch did in its transaction, and whatever else it has to tell. */
export interface Effect extends Outcome {
  /** The policy's rows that it finished. */
  rows?: Counts;
  /** Those that it leaves to jobs of their own. */
  booked?: Counts;
  resources?: ResourceCounts;
  counts?: Record<string, number>;
  /** How much it did, where that is not its rows. */
  size?: number;
}

const totalOf = (counts?: Counts): number => sum([...(counts?.values() ?? [])]);

/**
 * The one transaction in which user data changes. The change, its undo record, its draw on the guard's
 * budget, its count and its log entries commit together or not at all.
 */
export async function commitBatch(
  turn: Turn,
  change: (tx: Transaction, recorders: Recorders) => Promise<Effect>,
  repeatable = false,
): Promise<Outcome> {
  const { engine, id, rule } = turn;
  const started = performance.now();
  const options = {
    lockTimeoutMs: LOCK_TIMEOUT_MS,
    statementTimeoutMs: turn.timeoutMs,
    revisits: true,
    repeatable,
  };

  const { effect, verdict, networkMs } = await engine.database.transaction(async (tx) => {
    const done = await change(tx, {
      undo: rule.policy.undo && undoFor(id, toInterval(rule.policy.undo)),
      archive: archiveFor(id, () => engine.memory.rules.delete(id.policy)),
    });
    const effect = { size: totalOf(done.rows), ...(await ofPolicy(tx, turn, done)) };
    const verdict = await record(tx, turn, effect, performance.now() - started);
    if (!("batch" in verdict)) await tx.rollback();
    else await turn.onBatch?.(tx, { ...effect.counts, ...effect.resources });
    return { effect, verdict, networkMs: tx.networkMs };
  }, options);

  if ("overdrawn" in verdict) {
    await engine.database.transaction((tx) => hold(tx, id, verdict.overdrawn));
    return { held: verdict.overdrawn, stop: verdict.overdrawn.some(holdsAll) ? "held" : undefined };
  }
  // Only a twin delivery can have taken the room since the gates were asked. It will carry on.
  if ("overCap" in verdict) return { stop: "done" };

  const { rows: _rows, booked: _booked, resources: _resources, size, counts = {}, ...outcome } = effect;
  const ms = performance.now() - started;
  if (verdict.rows > 0) engine.observe({ type: "batch", ...id, ...verdict, durationMs: Math.round(ms) });
  return { ...outcome, batch: { rows: verdict.rows, size, ms: Math.max(1, ms - networkMs()), counts } };
}

/** The rows of a part count as another table's. The policy's row is then partly deleted, or with the last of them, done. */
async function ofPolicy(tx: Transaction, { rule, run }: Turn, effect: Effect): Promise<Effect> {
  const top = topOf(rule);
  if (!top) return effect;
  const { groupSet, row } = top;
  const { table } = groupSet.rule;
  const rows = totalOf(effect.rows);
  if (rows === 0 && !effect.resources?.deleted) return effect;
  await notePartial(tx, run.id, rule, row, true);
  const isDone =
    !removesRows(groupSet) &&
    (await countUpTo(tx, table, all([hasKeyIn(table, [row.key]), isPending(groupSet)]), 1)) === 0;
  return {
    ...effect,
    rows: new Map(isDone ? groupSet.groups.map((group) => [group, 1]) : []),
    counts: addCounts(effect.counts, { [deletedFrom(rule.table)]: rows }),
  };
}

async function record(
  tx: Transaction,
  { run, id, jobId, rule, pace, isLarge }: Turn,
  { rows: byGroup = new Map(), booked, resources, counts }: Effect,
  durationMs: number,
): Promise<{ rows: number; batch: number } | { overdrawn: string[] } | { overCap: true }> {
  const changed = [...byGroup].filter(([, count]) => count > 0);
  const rows = sum(changed.map(([, count]) => count));
  if (rows === 0 && !booked && !resources && !Object.values(counts ?? {}).some(Boolean))
    return { rows, batch: 0 };
  const entries = changed.map(([{ values, tenant }, count]) => ({
    job: jobId,
    group: groupLabel(values),
    tenant,
    rows: count,
    durationMs: (durationMs * count) / rows,
  }));
  // The rows of a policy that leaves the database were drawn when they were picked, and a large row when it was booked.
  const draws = !leavesDatabase(topOf(rule)?.groupSet.rule ?? rule);
  const [, , , over, totals] = await Promise.all([
    checkConstraints(tx),
    setLockTimeout(tx, STATE_LOCK_TIMEOUT_MS),
    writeLog(tx, run, id.policy, entries),
    draws ? spend(tx, id, amountsOf(booked ?? (isLarge ? undefined : byGroup), counts)) : [],
    countBatch(tx, id, rows, resources, counts),
  ]);
  if (over.length > 0) return { overdrawn: over };
  return draws && !isLarge && totals.rows > (pace.rowsPerRun ?? Infinity)
    ? { overCap: true }
    : { rows, batch: totals.batches };
}

/** By the name of each budget. */
const amountsOf = (drawn: Counts = new Map(), counts: Record<string, number> = {}): Map<string, number> =>
  new Map([
    ...[...drawn]
      .filter(([, count]) => count > 0)
      .map(([{ values }, count]) => [groupId(values), count] as const),
    [TABLE_BUDGET, totalOf(drawn)],
    ...Object.entries(counts),
  ]);
