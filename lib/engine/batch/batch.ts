import { groupBy, sum } from "../../core/lists.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { troubleOf } from "../../postgres/client/errors.ts";
import { isAmong, rowSetOf, runsOf } from "../../postgres/rows.ts";
import { canBeBlocked, withoutBlocked } from "../../rule/family/blockers.ts";
import type { Group } from "../../rule/groups.ts";
import { groupId } from "../../rule/groups.ts";
import { methodOf, stagesOf } from "../../rule/method.ts";
import type { GroupSet } from "../../rule/rule.ts";
import { callsAtOnce, leavesDatabase } from "../../rule/rule.ts";
import type { SettledPace } from "../../rule/settle.ts";
import { planCalls } from "../outside/calls.ts";
import type { Found, Piece } from "../sources/source.ts";
import type { Outcome, SomeRows, Turn } from "../task.ts";
import { andThen, settleNow, task } from "../task.ts";
import { claim } from "./claim.ts";
import { commitBatch } from "./commit.ts";
import { divide, isolating, isTooLarge, withFamilyTimeout } from "./isolate.ts";
import { sweep } from "./sweep.ts";

/*
 * What happens to a row. Either one statement tests the rule and acts on it (`sweep`), or it is found, and then locked, tested
 * again (`claim`) and given the policy's steps in order (`act`).  Both end in `commitBatch`, whose one
 * transaction also holds the undo record and the audit. A row's objects are deleted before the row, or with undo, days later.
 *
 * A group set is a rule with the groups and settings to which it is applied. A piece is the part of a table that is searched
 * at once. A task is a job's next step, and a turn is what a task is given: the job, and its pace at that moment.
 */

/** Whole pieces can go at once where the rule allows it and no exact count is asked for. */
export const sweepsPieces = ({ tally, pace }: Turn, groupSet: GroupSet): boolean =>
  !tally.contended && !countsExactly(pace) && methodOf(groupSet).sweep !== undefined;

export const countsExactly = ({ batchSize, rowsPerRun }: SettledPace): boolean =>
  (batchSize ?? rowsPerRun) !== undefined;

/** Sweeps or searches these groups of a piece. */
export async function takePiece(
  turn: Turn,
  { piece, groups }: { piece: Piece; groups: Group[] },
): Promise<Outcome> {
  const {
    groupSets: [groupSet, ...others],
    failedGroups,
  } = await settleNow(turn, groups);
  if (!groupSet) return { failedGroups };
  const canSweep = (piece.size ?? Infinity) <= turn.batchRows && sweepsPieces(turn, groupSet);
  const outcome = await (canSweep ? sweepPiece : search)(turn, { piece, groupSet });
  return andThen(
    { ...outcome, failedGroups },
    ...others.map((each) => task(takePiece, { piece, groups: each.groups })),
  );
}

interface Searching {
  piece: Piece;
  groupSet: GroupSet;
  /** The last row of the search before. */
  after?: Found;
}

/** The fast way: no row comes to this process. If anything is in its way, the piece is searched instead. */
async function sweepPiece(
  turn: Turn,
  searching: Searching,
  cascades = methodOf(searching.groupSet).sweep?.cascades ?? [],
): Promise<Outcome> {
  const { piece, groupSet } = searching;
  const next = [task(search, searching)];
  try {
    const outcome = await commitBatch(
      turn,
      async (tx, recorders) => (await sweep(tx, groupSet, piece.within, recorders, cascades)) ?? { next },
    );
    if (outcome.held) return andThen(outcome, task(takePiece, { piece, groups: groupSet.groups }));
    return outcome.next || outcome.stop
      ? outcome
      : { ...outcome, found: { rows: outcome.batch?.size ?? 0, of: piece.size } };
  } catch (error) {
    if (!troubleOf(error)) throw error;
    if (cascades.length > 0 && troubleOf(error) === "busy") return sweepPiece(turn, searching, []);
    return { trouble: troubleOf(error), next };
  }
}

async function search(
  { engine: { database } }: Turn,
  { piece, groupSet, after }: Searching,
): Promise<Outcome> {
  const { rows, hasMore } = await autocommit(database, (tx) => piece.search(tx, groupSet, after));
  // A part that has to wait for the rest of its family can still be taken apart itself.
  const free =
    canBeBlocked(groupSet) && !groupSet.rule.above
      ? await database.transaction((tx) => withoutBlocked(tx, groupSet, rows), {
          revisits: true,
          autocommit: true,
        })
      : rows;
  return {
    found: { rows: rows.length, of: piece.size },
    rest: free.length === 0 ? rows.at(-1)?.rest : undefined,
    next: [
      ...(free.length > 0 ? [task(takeRows, { rows: free })] : []),
      ...(hasMore ? [task(search, { piece, groupSet, after: rows.at(-1) })] : []),
    ],
  };
}

export interface Taking extends SomeRows {
  /** The rows are one batch, which has been cut already. */
  isSized?: boolean;
  /** How often the steps before the calls have been done for them. */
  turns?: number;
}

/** Cuts one batch off the rows, and reads its groups' lookups again. */
export async function takeRows(turn: Turn, input: Taking): Promise<Outcome> {
  // The producer sized a job of outside calls to fill them.
  const size = input.isSized
    ? Infinity
    : leavesDatabase(turn.rule)
      ? (turn.pace.batchSize ?? Infinity)
      : turn.batchRows;
  const [first = []] = runsOf(input.rows, size);
  const later =
    input.rows.length > first.length
      ? [task(takeRows, { ...input, rows: input.rows.slice(first.length) })]
      : [];
  const untried = first.filter(({ key }) => !turn.failed.has(key));
  const byGroup = groupBy(untried, ({ group }) => groupId(group));
  const groups = [...byGroup.values()].map(
    (members): Group => ({ values: members[0]?.group ?? [], size: members.length }),
  );
  const {
    groupSets: [groupSet, ...others],
    failedGroups,
  } = await settleNow(turn, groups);
  function batchOf(its: GroupSet): Taking {
    const members = new Set(its.groups.flatMap(({ values }) => byGroup.get(groupId(values)) ?? []));
    return { ...input, isSized: true, rows: untried.filter((row) => members.has(row)) };
  }
  if (!groupSet) return { failedGroups, next: later };

  const batch = batchOf(groupSet);
  const act = groupSet.steps.some(callsAtOnce) ? actBeforeCalls : actOnRows;
  const outcome = await isolating(turn, groupSet, takeRows, batch, () => act(turn, groupSet, batch));
  const rest = outcome.next?.length || outcome.stop ? undefined : batch.rows.at(-1)?.rest;
  return andThen(
    { ...outcome, failedGroups, rest },
    ...others.map((each) => task(takeRows, batchOf(each))),
    ...later,
  );
}

async function actOnRows(turn: Turn, groupSet: GroupSet, input: Taking): Promise<Outcome> {
  const { rows } = input;
  if (await isTooLarge(turn, groupSet, rows))
    return divide(turn, takeRows, input, { groupSet, by: "family" });
  const { table } = groupSet.rule;
  const method = methodOf(groupSet);
  const places = rows.flatMap(({ seenAt }) => seenAt ?? []);
  const needsNoLock = method.sweep && !method.sweep.lock && places.length === rows.length;
  return commitBatch(withFamilyTimeout(turn, groupSet, rows), async (tx, recorders) => {
    if (needsNoLock && !(turn.tally.contended && table.lockable)) {
      const swept = await sweep(tx, groupSet, isAmong(table, rowSetOf(places)), recorders);
      // A row that the statement missed may only have moved since it was found.
      const missed = sum([...(swept?.rows.values() ?? [])]) < rows.length;
      return { ...swept, ...(missed && { busy: rows, trouble: "busy" }) };
    }
    const { claimed, busy, waiting } = await claim(tx, groupSet, rows);
    // What this batch does may make room for the others.
    const next =
      claimed.size > 0 && waiting.length > 0 ? [task(takeRows, { ...input, rows: waiting })] : undefined;
    return { ...(await claimed.act(recorders)), rows: claimed.counts(), busy, next };
  });
}

const RELATED_ROWS_PER_BATCH = 2_000;

/** Ends the turns should a trigger undo each of them. The row then counts as busy. */
const MOST_TURNS = 1_000;

/** Does the steps that commit before any call, for a batch of related rows at a time, and then hands the rows on to the calls. */
async function actBeforeCalls(turn: Turn, groupSet: GroupSet, input: Taking): Promise<Outcome> {
  const { before } = stagesOf(groupSet);
  const { rows, turns = 1 } = input;
  if (before.steps.length === 0) return planCalls(turn, { rows, groupSet });
  const limit = turn.pace.batchSize ?? RELATED_ROWS_PER_BATCH;
  return commitBatch(withFamilyTimeout(turn, before, rows), async (tx, recorders) => {
    const { claimed, busy } = await claim(tx, before, rows, limit);
    const acted = await claimed.act({ ...recorders, limit });
    const unfinished = await claimed.matching(groupSet.steps);
    const goesOn = turns < MOST_TURNS && (await claimed.matching(before.steps)).size > 0;
    const next = goesOn
      ? task(takeRows, { ...input, turns: turns + 1 })
      : task(planCalls, { rows, groupSet });
    return { ...acted, rows: claimed.counts(unfinished), busy, next: [next] };
  });
}
