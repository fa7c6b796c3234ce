import { groupBy, sum } from "../../core/lists.ts";
import {
  asPart,
  divide,
  isTooLarge,
  takeApart,
  whileUnblocked,
  withFamilyTimeout,
} from "../../jobs/large-row/large.ts";
import { takePartition } from "../../jobs/partition/drop.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { troubleOf } from "../../postgres/client/errors.ts";
import { isAmong, rowSetOf, runsOf } from "../../postgres/rows.ts";
import { canBeBlocked, withoutBlocked } from "../../rule/family/blockers.ts";
import { type Group, groupId } from "../../rule/groups.ts";
import { type GroupSet, isOutsideStep, leavesDatabase } from "../../rule/rule.ts";
import { makeCalls } from "../outside/calls.ts";
import { takePage } from "../outside/pages.ts";
import { planCalls } from "../outside/rounds.ts";
import { actBeforeCalls } from "../outside/stages.ts";
import { andThen, type Outcome, settleNow, type Task, type TaskOf, type Turn } from "../worker/task.ts";
import { claim } from "./claim.ts";
import { commitBatch } from "./commit.ts";
import { isolating } from "./isolate.ts";
import { methodOf } from "./method.ts";
import { sweep } from "./sweep.ts";

/*
 * What happens to a row. Either one statement tests the rule and acts on it (`sweep`), or it is found, and then
 * locked, tested again (`claim`) and given the policy's steps in order (`act`). Both end in `commitBatch`.
 */

export function doTask(turn: Turn, task: Task): Promise<Outcome> {
  if (task.part && !turn.part) return asPart(turn, task.part, (its) => doTask(its, task));
  switch (task.kind) {
    case "piece":
      return takePiece(turn, task);
    case "partition":
      return takePartition(turn, task);
    case "search":
      return search(turn, task);
    case "rows":
      return takeRows(turn, task);
    case "plan":
      return planCalls(turn, task);
    case "calls":
      return isolating(turn, task.groupSet, task, () => makeCalls(turn, task));
    case "apart":
      return whileUnblocked(turn, [task.row], () => takeApart(turn, task));
    case "page":
      return whileUnblocked(turn, task.rows, () =>
        isolating(turn, task.groupSet, task, () => takePage(turn, task)),
      );
  }
}

/** Whole pieces can go at once where the rule allows it and no exact count is asked for. */
export const sweepsPieces = ({ contended, pace }: Turn, groupSet: GroupSet): boolean =>
  !contended &&
  pace.batchSize === undefined &&
  pace.rowsPerRun === undefined &&
  methodOf(groupSet).sweep !== undefined;

async function takePiece(turn: Turn, task: TaskOf<"piece">): Promise<Outcome> {
  const { piece } = task;
  const {
    groupSets: [groupSet, ...others],
    failedGroups,
  } = await settleNow(turn, task.groups);
  if (!groupSet) return { failedGroups };
  const searching: Task = { kind: "search", piece, groupSet };
  const canSweep = (piece.size ?? Infinity) <= turn.batchRows && sweepsPieces(turn, groupSet);
  const outcome = await (canSweep ? sweepPiece(turn, searching) : search(turn, searching));
  return andThen({ ...outcome, failedGroups }, ...others.map(({ groups }): Task => ({ ...task, groups })));
}

/** The fast way: no row comes to this process. If anything is in its way, the piece is searched instead. */
async function sweepPiece(
  turn: Turn,
  searching: TaskOf<"search">,
  inSnapshot = methodOf(searching.groupSet).sweep?.inSnapshot !== undefined,
): Promise<Outcome> {
  const { piece, groupSet } = searching;
  try {
    const outcome = await commitBatch(
      turn,
      async (tx, recorders) => {
        return (await sweep(tx, groupSet, piece.within, recorders)) ?? { next: [searching] };
      },
      inSnapshot,
    );
    if (outcome.held) return andThen(outcome, { kind: "piece", piece, groups: groupSet.groups });
    return outcome.next || outcome.stop
      ? outcome
      : { ...outcome, found: { rows: outcome.batch?.size ?? 0, of: piece.size } };
  } catch (error) {
    if (!troubleOf(error)) throw error;
    if (inSnapshot && troubleOf(error) === "busy") return sweepPiece(turn, searching, false);
    return { trouble: troubleOf(error), next: [searching] };
  }
}

async function search({ engine: { database } }: Turn, task: TaskOf<"search">): Promise<Outcome> {
  const { piece, groupSet, after } = task;
  const { rows, hasMore } = await autocommit(database, (tx) => piece.search(tx, groupSet, after));
  // A part that has to wait for the rest of its family can still be taken apart itself.
  const free =
    canBeBlocked(groupSet) && !groupSet.rule.above
      ? await database.transaction((tx) => withoutBlocked(tx, groupSet, rows), {
          revisits: true,
          autocommit: true,
        })
      : rows;
  const next: Task[] = free.length > 0 ? [{ kind: "rows", rows: free }] : [];
  return {
    found: { rows: rows.length, of: piece.size },
    rest: free.length === 0 ? rows.at(-1)?.rest : undefined,
    next: hasMore ? [...next, { ...task, after: rows.at(-1) }] : next,
  };
}

/** Cuts one batch off the rows, and reads its groups' lookups again. */
async function takeRows(turn: Turn, task: TaskOf<"rows">): Promise<Outcome> {
  // The producer sized a job of outside calls to fill them.
  const size = task.isSized
    ? Infinity
    : leavesDatabase(turn.rule)
      ? (turn.pace.batchSize ?? Infinity)
      : turn.batchRows;
  const [first = []] = runsOf(task.rows, size);
  const later: Task[] =
    task.rows.length > first.length ? [{ ...task, rows: task.rows.slice(first.length) }] : [];
  const untried = first.filter(({ key }) => !turn.failed.has(key));
  const byGroup = groupBy(untried, ({ group }) => groupId(group));
  const groups = [...byGroup.values()].map(
    (members): Group => ({ values: members[0]?.group ?? [], size: members.length }),
  );

  const {
    groupSets: [groupSet, ...others],
    failedGroups,
  } = await settleNow(turn, groups);
  const batchOf = (its: GroupSet): TaskOf<"rows"> => {
    const members = new Set(its.groups.flatMap(({ values }) => byGroup.get(groupId(values)) ?? []));
    return { ...task, isSized: true, rows: untried.filter((row) => members.has(row)) };
  };
  if (!groupSet) return { failedGroups, next: later };
  const batch = batchOf(groupSet);
  const act = groupSet.steps.some(isOutsideStep) ? actBeforeCalls : actOnRows;
  const outcome = await isolating(turn, groupSet, batch, () => act(turn, groupSet, batch));
  const rest = outcome.next?.length || outcome.stop ? undefined : batch.rows.at(-1)?.rest;
  return andThen({ ...outcome, failedGroups, rest }, ...others.map(batchOf), ...later);
}

async function actOnRows(turn: Turn, groupSet: GroupSet, task: TaskOf<"rows">): Promise<Outcome> {
  const { rows } = task;
  if (await isTooLarge(turn, groupSet, rows)) return divide(turn, groupSet, task);
  const { table } = groupSet.rule;
  const method = methodOf(groupSet);
  const places = rows.flatMap(({ seenAt }) => seenAt ?? []);
  const needsNoLock = method.sweep && !method.sweep.lock && places.length === rows.length;

  return commitBatch(withFamilyTimeout(turn, groupSet, rows), async (tx, recorders) => {
    if (needsNoLock && !(turn.contended && table.lockable)) {
      const swept = await sweep(tx, groupSet, isAmong(table, rowSetOf(places)), recorders);
      // A row that the statement missed may only have moved since it was found.
      const missed = sum([...(swept?.rows.values() ?? [])]) < rows.length;
      return { ...swept, ...(missed && { busy: rows, trouble: "busy" }) };
    }
    const { claimed, busy } = await claim(tx, groupSet, rows);
    return { ...(await claimed.act(recorders)), rows: claimed.counts(), busy };
  });
}
