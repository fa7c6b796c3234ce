import { asFailure } from "../../core/errors.ts";
import { takePiece, takeRows } from "../../engine/batch/batch.ts";
import { claim, claimAbove } from "../../engine/batch/claim.ts";
import { commitBatch, rehearse } from "../../engine/batch/commit.ts";
import { isTooLarge } from "../../engine/batch/isolate.ts";
import { findRows, type Piece } from "../../engine/sources/source.ts";
import type { Doing, Effect, Outcome, Task, Turn } from "../../engine/task.ts";
import { failuresOf, settleNow, task } from "../../engine/task.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { autocommit, checkConstraints } from "../../postgres/client/database.ts";
import { RowFault, troubleOf } from "../../postgres/client/errors.ts";
import { type Candidate, hasKeyIn, isAmong } from "../../postgres/rows.ts";
import { all } from "../../postgres/sql.ts";
import { countUpTo } from "../../rule/count.ts";
import { holdsKept, nextChildren, partsOf } from "../../rule/family/parts.ts";
import { hasTriggers } from "../../rule/family/watch.ts";
import { isPending, matchesWithin } from "../../rule/predicate.ts";
import {
  type GroupSet,
  hasSameSteps,
  isDatabaseStep,
  leavesDatabase,
  linksOf,
  removesRows,
  rowsPerOutsideJob,
  topOf,
} from "../../rule/rule.ts";
import { notePartial } from "../../state/partial.ts";
import type { FamilyWatch } from "./watch.ts";
import { isBlocked } from "./watch.ts";

/* Takes a large family apart from its leaves up, each part by a rule like any other. */

/** Cuts the next piece off one branch of the row's family. */
interface Apart {
  row: Candidate;
  branch: number;
  /** The ctid up to which that branch has been taken. */
  after?: string;
  /** The job's progress when this round of the branches began. */
  since: number;
  /** A rehearsal has been tried, though it may have run out of time. */
  wasTried?: boolean;
  watch: FamilyWatch;
}

export const takeApart: Doing<Apart> = (turn, input) =>
  input.watch.whileUnblocked(turn, [input.row], () => cutPiece(turn, input));

/** Goes round the branches of the row's family, a piece at a time, until what is left of it fits a batch. */
async function cutPiece(turn: Turn, input: Apart): Promise<Outcome> {
  const { row, branch, after } = input;
  const {
    engine: { database },
    tally,
  } = turn;
  const {
    groupSets: [groupSet],
    failedGroups,
  } = await settleNow(turn, [{ values: row.group, size: 1 }]);
  const isDue = (its: GroupSet): Promise<Candidate[]> =>
    autocommit(database, (tx) => findRows(tx, its, matchesWithin(its, hasKeyIn(its.rule.table, [row.key]))));
  if (!groupSet || turn.failed.has(row.key) || (await isDue(groupSet)).length === 0)
    return { failedGroups, stop: turn.part && (await isBlocked(turn, [row])) ? "done" : undefined };
  if (!input.wasTried && !turn.part && mayFailLate(groupSet)) return tryWhole(turn, groupSet, input);

  const part = partsOf(groupSet, row)[branch];
  if (!part) {
    const finish = (last: Candidate): Outcome => ({
      next: [task(takeRows, { rows: [last], isSized: true })],
    });
    if (!(await isTooLarge(turn, groupSet, [row]))) return finish(row);
    if (tally.progress > input.since)
      return { next: [task(takeApart, { ...input, branch: 0, since: tally.progress })] };
    // If no row was deleted and none was locked, the remaining rows form a cycle. They are deleted in one statement.
    return tally.busy.has((topOf(turn.rule)?.row ?? row).key)
      ? { busy: [row] }
      : finish({ ...row, cycle: row.key });
  }
  const most = leavesDatabase(part.rule)
    ? (turn.pace.batchSize ?? rowsPerOutsideJob(part.rule))
    : turn.batchRows;
  const children = await database.transaction(
    async (tx) => {
      const some = await nextChildren(tx, part, most, after);
      return some && { ...some, holdsKept: await holdsKept(tx, part, some.rows) };
    },
    { revisits: true, autocommit: true },
  );
  if (!children) return { next: [task(takeApart, { ...input, branch: branch + 1, after: undefined })] };
  // The kept row may be only the policy's own, which a chain of keys has led back to.
  if (children.holdsKept && (await isBlocked(turn, [row]))) return { stop: "done" };
  const within = isAmong(part.rule.table, children.rows);
  const piece: Piece = {
    groups: part.groups,
    within,
    size: children.size,
    share: 0,
    search: async (tx, current) => ({
      rows: await findRows(tx, current, matchesWithin(current, within)),
      hasMore: false,
    }),
  };
  return {
    next: [
      inPart(part, task(takePiece, { piece, groups: part.groups })),
      task(takeApart, { ...input, after: children.last }),
    ],
  };
}

/** A trigger, another action or a key that overwrites its children could keep the row from going, when its children have gone already. */
const mayFailLate = ({ rule, steps }: GroupSet): boolean =>
  steps.filter(isDatabaseStep).length > 1 ||
  linksOf({ steps }).some(({ writes }) => writes.length > 0) ||
  rule.tables.some(({ firesOnDelete, hasDisabledKeys }) => firesOnDelete || hasDisabledKeys);

const REHEARSAL_MS = 10_000;

/** Does the row's actions and takes them back. If that takes too long, at least the row's own BEFORE triggers have had their say. */
async function tryWhole(turn: Turn, groupSet: GroupSet, input: Apart): Promise<Outcome> {
  const next = [task(takeApart, { ...input, wasTried: true })];
  try {
    return await commitBatch({ ...turn, timeoutMs: REHEARSAL_MS }, async (tx) => {
      const { claimed, busy } = await claim(tx, groupSet, [input.row]);
      const rehearsed = await rehearse(turn, claimed);
      return claimed.size > 0 ? { next, rehearsed } : { busy };
    });
  } catch (error) {
    const trouble = troubleOf(error);
    if (!trouble) throw error;
    if (trouble === "faulty") return { failedRows: failuresOf(groupSet, [input.row], asFailure(error)) };
    return trouble === "slow" ? { next } : { busy: [input.row] };
  }
}

/** Does a task for a part of a family, while the policy's own lookups still allow it. To the job, all is about the policy's row. */
async function asPart(turn: Turn, part: GroupSet, work: Task): Promise<Outcome> {
  const top = topOf(part.rule);
  if (!top || turn.failed.has(top.row.key)) return {};
  const {
    groupSets: [now],
    failedGroups,
  } = await settleNow(turn, top.groupSet.groups);
  if (!now || !hasSameSteps(now, top.groupSet)) return { failedGroups, busy: [top.row] };

  const under = ({ rule, ...rest }: GroupSet): GroupSet =>
    rule.above
      ? { ...rest, rule: { ...rule, above: { ...rule.above, groupSet: under(rule.above.groupSet) } } }
      : now;
  const current = under(part);
  const {
    next,
    failedRows = [],
    busy = [],
    found: _found,
    ...outcome
  } = await work({
    ...turn,
    part: current,
    rule: current.rule,
    failed: new Set(),
    amend: (tx, effect) => forPolicy(tx, turn, current, effect),
  });
  return {
    ...outcome,
    busy: busy.length > 0 ? [top.row] : [],
    next: next?.map((each) => ("part" in each ? each : inPart(part, each))),
    failedRows: failedRows.slice(0, 1).flatMap(({ error }) => failuresOf(now, [top.row], error)),
  };
}

const inPart = (part: GroupSet, inner: Task): Task =>
  Object.assign((turn: Turn) => asPart(turn, part, inner), { part });

/** Once a part of its family has gone, the policy's row is partly deleted, or with the last part, done. */
async function forPolicy(tx: Transaction, { run }: Turn, part: GroupSet, effect: Effect): Promise<Effect> {
  const { rule } = part;
  const top = topOf(rule);
  const hasDeleted = [...(effect.rows?.values() ?? [])].some(Boolean) || effect.resources?.deleted;
  if (!top || !hasDeleted) return effect;
  const { groupSet, row } = top;
  const { table } = groupSet.rule;
  await notePartial(tx, run.id, rule, row, true);
  const isDone =
    !removesRows(groupSet) &&
    (await countUpTo(tx, table, all([hasKeyIn(table, [row.key]), isPending(groupSet)]), 1)) === 0;
  if (!isDone && hasTriggers(rule)) {
    await checkConstraints(tx);
    if (!(await isStillDue(tx, part)))
      throw new RowFault(
        "a trigger makes the row stop matching when a part of its family goes. Take gradually out",
      );
  }
  return { ...effect, rows: new Map(isDone ? groupSet.groups.map((group) => [group, 1]) : []) };
}

/** The rows that the part hangs on still match. One between may have gone with the part, where their keys form a cycle. */
async function isStillDue(tx: Transaction, part: GroupSet): Promise<boolean> {
  const { above } = part.rule;
  if (!above || (await claimAbove(tx, part))) return true;
  const { table, above: higher } = above.groupSet.rule;
  const hasGone = higher && (await countUpTo(tx, table, hasKeyIn(table, [above.row.key]), 1)) === 0;
  return hasGone === true && isStillDue(tx, above.groupSet);
}
