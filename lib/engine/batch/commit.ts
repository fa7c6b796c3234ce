import { asFailure } from "../../core/errors.ts";
import { addCounts, sum } from "../../core/lists.ts";
import { toInterval } from "../../policy/values/duration.ts";
import { fullName } from "../../postgres/catalog/catalog.ts";
import { haveChanged } from "../../postgres/catalog/definition.ts";
import type { Undo } from "../../postgres/change.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { autocommit, setLockTimeout } from "../../postgres/client/database.ts";
import type { Counts } from "../../rule/count.ts";
import { groupId, groupLabel } from "../../rule/groups.ts";
import type { Recorders } from "../../rule/rule.ts";
import { leavesDatabase, subjectOfRule, topOf } from "../../rule/rule.ts";
import { deferFor } from "../../saved/deferred.ts";
import { archiveFor } from "../../saved/record-for-archive.ts";
import { undoFor } from "../../saved/records.ts";
import { hold, holdsAll, readOtherTables, spend, storingSpent, TABLE_BUDGET } from "../../state/budgets.ts";
import { addToHistory } from "../../state/history.ts";
import { endJobs } from "../../state/jobs.ts";
import { writeLog } from "../../state/log.ts";
import { addingCounts, addWarning, countBatch } from "../../state/runs.ts";
import type { Effect, Outcome, Turn } from "../task.ts";
import type { Intent } from "./audit.ts";
import { audit, DefinitionsChanged } from "./audit.ts";
import type { Claim } from "./claim.ts";
import { countsOfTables, drawOnTables, Overdrawn, throwIfOverdrawn, unrehearsed } from "./draw.ts";
import { outwaitWriters } from "./writers.ts";

/** Far below `deadlock_timeout`, so that it is always we who give way. */
export const BATCH_LOCK_TIMEOUT_MS = 50;

/** Our own rows are held only by another batch that is about to commit. */
const STATE_LOCK_TIMEOUT_MS = 5_000;

type Verdict = { rows: number; batch: number; counts: Record<string, number> } | { overCap: true };

const totalOf = (counts?: Counts): number => sum([...(counts?.values() ?? [])]);

/**
 * The one transaction in which user data changes. The change, its undo record, its draw on the guard's budget, its count and
 * its log entries commit together or not at all, and only after the batch has audited what it did.
 */
export async function commitBatch(
  turn: Turn,
  change: (tx: Transaction, recorders: Recorders) => Promise<Effect>,
): Promise<Outcome> {
  const { engine, id, rule } = turn;
  let started = performance.now();
  const options = {
    lockTimeoutMs: BATCH_LOCK_TIMEOUT_MS,
    statementTimeoutMs: turn.timeoutMs,
    revisits: true,
  };
  async function work(tx: Transaction) {
    const unsettled = await outwaitWriters(tx, topOf(rule)?.groupSet.rule ?? rule, turn.limits);
    if (unsettled) return { unsettled };
    started = performance.now();
    const interval = rule.policy.undo && toInterval(rule.policy.undo);
    const done = await change(tx, {
      undo: interval ? undoFor(id, interval, rule.graph) : undefined,
      defer: interval ? deferFor(id, interval) : undefined,
      archive: archiveFor(id),
      runId: id.runId,
    });
    const effect = { size: totalOf(done.rows), ...((await turn.amend?.(tx, done)) ?? done) };
    const verdict = await record(tx, turn, effect, performance.now() - started);
    if (!("batch" in verdict)) await tx.rollback();
    else turn.onBatch?.(tx, { ...verdict.counts, ...effect.resources });
    return { effect, verdict, networkMs: tx.networkMs };
  }
  const result = await engine.database
    .transaction(work, options)
    .catch((error: unknown) => (error instanceof Overdrawn ? error : unlessMigrated(turn, error)));
  if (!result) return { stop: "stopped" };
  if (result instanceof Overdrawn) {
    await engine.database.transaction((tx) => hold(tx, id, result.budgets));
    const held = result.budgets.map(({ group }) => group);
    return { held, stop: held.some(holdsAll) ? "held" : undefined };
  }
  if (result.unsettled !== undefined) {
    const cause = `a transaction that has written to ${result.unsettled} stayed open, and it may protect them`;
    return leaveForNextRun(turn, `Some rows were left, because ${cause}.`);
  }
  const { effect, verdict, networkMs } = result;
  // Only a second delivery of the same job can have taken the room since the gates were asked.
  // If some room is left, the search at the end of the run adds a job for it.
  if ("overCap" in verdict) return { stop: "done" };
  const {
    rows: _rows,
    booked: _booked,
    intent: _intent,
    resources: _resources,
    counts: _counts,
    removed: _removed,
    hasCalled: _hasCalled,
    afterCommit,
    size,
    ...outcome
  } = effect;
  const { rows, batch, counts } = verdict;
  const ms = performance.now() - started;
  if (rows > 0) engine.observe({ type: "batch", ...id, rows, batch, durationMs: Math.round(ms) });
  const done = { ...outcome, batch: { rows, size, ms: Math.max(1, ms - networkMs()), counts } };

  const failures = (await afterCommit?.(engine.database, engine.memory.clients)) ?? [];
  if (failures.length === 0) return done;
  await engine.database.transaction((tx) => countBatch(tx, id, -failures.length));
  return { ...done, failedRows: failures.map(({ key, error }) => ({ row: { key, group: [] }, error })) };
}

/** After a migration the rule is read again, and the job starts over from where it was. Any other error is thrown. */
async function unlessMigrated({ engine, id, rule }: Turn, error: unknown): Promise<undefined> {
  const isStale =
    error instanceof DefinitionsChanged ||
    (asFailure(error).code?.startsWith("42") &&
      (await autocommit(engine.database, (tx) => haveChanged(tx, rule.tables))));
  if (!isStale) throw error;
  engine.memory.rules.delete(id.policy);
  return undefined;
}

/** Stops all the policy's jobs, so that the run is `behind` and says why. */
export async function leaveForNextRun({ engine, id }: Turn, warning: string): Promise<Outcome> {
  await engine.database.transaction((tx) =>
    Promise.all([addWarning(tx, id, `${warning} The next run tries again.`), endJobs(tx, id, "stopped")]),
  );
  return { stop: "stopped" };
}

/**
 * For a batch that is about to do what cannot be rolled back: throws now whatever would keep it from committing.
 * Returns its counts of the other tables' rows.
 */
export async function auditAhead(
  tx: Transaction,
  turn: Turn,
  intent?: Intent,
): Promise<Record<string, number>> {
  if (!intent) return {};
  const [touched, others] = await Promise.all([
    audit(tx, turn.engine.file, intent),
    readOtherTables(tx, turn.id),
  ]);
  const counts = countsOfTables(touched);
  throwIfOverdrawn(unrehearsed(turn, drawOnTables(others, touched), counts));
  return counts;
}

/** Does the database steps and takes them back, to learn whether the rows can be finished, and what other tables lose by that. */
export const rehearse = (turn: Turn, claimed: Claim): Promise<Record<string, number>> =>
  claimed.tx.savepoint(async (trial) => {
    // Nothing is kept, but the rows are counted as for a record.
    const nowhere: Undo = async () => [];
    const counts = await auditAhead(trial, turn, (await claimed.act({ archive: nowhere }, trial)).intent);
    await trial.rollback();
    return counts;
  });

/** One round trip. What the audit finds in other tables is written with the commit. */
async function record(
  tx: Transaction,
  turn: Turn,
  { rows: byGroup = new Map(), booked, intent, resources, removed = 0, counts = {}, hasCalled }: Effect,
  durationMs: number,
): Promise<Verdict> {
  const { engine, run, id, jobId, rule, pace, isPrepaid } = turn;
  const changed = [...byGroup].filter(([, count]) => count > 0);
  const rows = sum(changed.map(([, count]) => count));
  if (!intent && rows === 0 && !booked && !resources && !Object.values(counts).some(Boolean))
    return { rows, batch: 0, counts };
  const entries = changed.map(([{ values, tenant }, count]) => ({
    job: jobId,
    group: groupLabel(values),
    tenant,
    rows: count,
    durationMs: (durationMs * count) / rows,
  }));
  // The rows of a policy that leaves the database were drawn from the budget when they were picked.
  const draws = !leavesDatabase(topOf(rule)?.groupSet.rule ?? rule);
  const [touched = [], , , over, totals, otherTables] = await Promise.all([
    intent && audit(tx, engine.file, intent),
    setLockTimeout(tx, STATE_LOCK_TIMEOUT_MS),
    writeLog(tx, run, id.policy, entries),
    draws ? spend(tx, id, amountsOf(booked ?? (isPrepaid ? undefined : byGroup))) : [],
    countBatch(tx, id, rows, resources, counts),
    // The count has locked the policy's totals, so no other batch can draw on these until this one has ended.
    readOtherTables(tx, id),
  ]);
  const drawn = drawOnTables(otherTables, touched);
  const others = countsOfTables(touched);
  // A call cannot be taken back. Such a batch was judged before its calls, and what it overdraws holds the next.
  throwIfOverdrawn([...over, ...(hasCalled ? [] : unrehearsed(turn, drawn, others))]);
  if (draws && !isPrepaid && totals.rows > (pace.rowsPerRun ?? Infinity)) return { overCap: true };
  const own = rule.above ? undefined : intent;
  addToHistory(tx, id.policy, [
    { table: subjectOfRule(rule), deleted: removed + (own?.deleted ?? 0), changed: own?.updated ?? 0 },
    ...touched.map(({ table, deleted, updated }) => ({ table: fullName(table), deleted, changed: updated })),
  ]);
  if (Object.keys(others).length > 0) tx.later(addingCounts(id, others));
  if (drawn.length > 0) tx.later(storingSpent(id, drawn));
  return { rows, batch: totals.batches, counts: addCounts(counts, others) };
}

/** By the name of each budget. */
const amountsOf = (drawn: Counts = new Map()): Map<string, number> =>
  new Map([
    ...[...drawn]
      .filter(([, count]) => count > 0)
      .map(([{ values }, count]) => [groupId(values), count] as const),
    [TABLE_BUDGET, totalOf(drawn)],
  ]);
