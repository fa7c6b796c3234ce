import { asFailure } from "../../core/errors.ts";
import { halves } from "../../core/lists.ts";
import { claim } from "../../engine/batch/claim.ts";
import { commitBatch, rehearse } from "../../engine/batch/commit.ts";
import { jobFor } from "../../engine/sources/index.ts";
import { findRows, type Piece } from "../../engine/sources/source.ts";
import {
  failuresOf,
  type Outcome,
  settleNow,
  type Task,
  type TaskOf,
  type Turn,
} from "../../engine/worker/task.ts";
import { troubleOf } from "../../postgres/client/errors.ts";
import { type Candidate, halvesOf, hasKeyIn, isAmong, rowSetByKey, runsOf } from "../../postgres/rows.ts";
import { canBeBlocked, withoutBlocked } from "../../rule/family/blockers.ts";
import { deletes } from "../../rule/family/links.ts";
import { lockedLinks } from "../../rule/family/locks.ts";
import { gradualLinks, holdsKept, nextHandful, partsOf } from "../../rule/family/parts.ts";
import { outnumbers } from "../../rule/family/reach.ts";
import { groupId } from "../../rule/groups.ts";
import { matchesWithin } from "../../rule/predicate.ts";
import {
  type GroupSet,
  hasSameSteps,
  isDatabaseStep,
  leavesDatabase,
  linksOf,
  rowsPerOutsideJob,
  topOf,
  wholeRule,
} from "../../rule/rule.ts";
import { addJobs, statusesOfSlice, WORKABLE } from "../../state/jobs.ts";

/* Rows whose families are too large for a batch. Each gets a job of its own, behind the others. */

const MOST_DESCENDANTS = 10_000;
/** Once a family is being taken apart, where its rows are only deleted. */
const MOST_IN_PLAIN_PART = 60_000;
/** A family that is not to be taken apart has to go in one transaction, however long that is. */
const WHOLE_FAMILY_TIMEOUT_MS = 300_000;
const TESTING_SHARE = 0.15;

export const withFamilyTimeout = (turn: Turn, groupSet: GroupSet, rows: Candidate[]): Turn =>
  linksOf(groupSet).some(deletes) && runsOf(rows, 1).length === 1
    ? { ...turn, timeoutMs: WHOLE_FAMILY_TIMEOUT_MS }
    : turn;

/** Only under `gradually`. A cycle of rows cannot be taken apart. */
export async function isTooLarge(
  { engine, pace }: Turn,
  groupSet: GroupSet,
  rows: Candidate[],
): Promise<boolean> {
  const links = gradualLinks(groupSet);
  if (links.length === 0 || (rows[0]?.cycle !== undefined && halvesOf(rows).length === 0)) return false;
  const isPlainPart = groupSet.rule.above && lockedLinks(groupSet).length === 0;
  const most = rows.length + (pace.batchSize ?? (isPlainPart ? MOST_IN_PLAIN_PART : MOST_DESCENDANTS));
  return engine.database.transaction(
    (tx) => outnumbers(tx, links, rowSetByKey(groupSet.rule.table, rows), most),
    { revisits: true },
  );
}

/** Halves rows that are too large together. For one that is too large alone, `begin` is the first thing to do in its own job. */
export async function divide(
  turn: Turn,
  groupSet: GroupSet,
  task: TaskOf<"rows" | "plan">,
  begin = async (row: Candidate): Promise<Task> => ({ kind: "apart", row, branch: 0, since: turn.progress }),
): Promise<Outcome> {
  const [row, ...others] = task.rows;
  if (!row || others.length > 0)
    return {
      next: (halvesOf(task.rows).length > 0 ? halvesOf : halves)(task.rows).map((rows) => ({
        ...task,
        rows,
      })),
    };
  return turn.isLarge ? { next: [await begin(row)] } : putOff(turn, groupSet, row);
}

/** The row is drawn from the guard's budget now, since by its last batch it would be too late to hold it. */
function putOff(turn: Turn, { groups }: GroupSet, row: Candidate): Promise<Outcome> {
  const job = jobFor(turn.rule, { kind: "keys", keys: [row.key], large: true });
  return commitBatch(turn, async (tx) => {
    const before = await statusesOfSlice(tx, turn.id, job.slice);
    if (!before.some((status) => WORKABLE.includes(status))) await addJobs(tx, turn.id, [job]);
    const own = groups.filter(({ values }) => before.length === 0 && groupId(values) === groupId(row.group));
    return { booked: new Map(own.map((group) => [group, 1])) };
  });
}

/** For a row that is being taken apart, or a part of one: the policy's row is blocked by now. */
async function isBlocked(turn: Turn, rows: Candidate[]): Promise<boolean> {
  const top = topOf(turn.rule);
  if (!canBeBlocked(top?.groupSet ?? wholeRule(turn.rule))) return false;
  const own = top ? [top.row] : rows;
  const [groupSet] = top
    ? [top.groupSet]
    : (
        await settleNow(
          turn,
          rows.map(({ group }) => ({ values: group, size: 1 })),
        )
      ).groupSets;
  if (!groupSet) return false;
  return (
    (await turn.engine.database.transaction((tx) => withoutBlocked(tx, groupSet, own), { revisits: true }))
      .length === 0
  );
}

/**
 * A batch tests only its own rows and those above them. A protection elsewhere in the family should stop the rest too,
 * so all of it is tested as often as a fixed share of the time allows.
 */
export async function whileUnblocked(
  turn: Turn,
  rows: Candidate[],
  work: () => Promise<Outcome>,
): Promise<Outcome> {
  if (!turn.isTestDue) return work();
  const started = performance.now();
  if (await isBlocked(turn, rows)) return { stop: "done" };
  const testAt = started + (performance.now() - started) / TESTING_SHARE;
  return { ...(await work()), testAt };
}

/** Goes round the branches of the row's family, a piece at a time, until what is left of it fits a batch. */
export async function takeApart(turn: Turn, task: TaskOf<"apart">): Promise<Outcome> {
  const { row, branch, after } = task;
  const { database } = turn.engine;
  const {
    groupSets: [groupSet],
    failedGroups,
  } = await settleNow(turn, [{ values: row.group, size: 1 }]);
  const isDue = (its: GroupSet): Promise<Candidate[]> =>
    database.transaction((tx) => findRows(tx, its, matchesWithin(its, hasKeyIn(its.rule.table, [row.key]))));
  if (!groupSet || turn.failed.has(row.key) || (await isDue(groupSet)).length === 0)
    return { failedGroups, stop: turn.part && (await isBlocked(turn, [row])) ? "done" : undefined };

  if (!task.isTried && !turn.part && mayFailLate(groupSet)) return tryWhole(turn, groupSet, task);
  const part = partsOf(groupSet, row)[branch];
  if (!part) {
    if (!(await isTooLarge(turn, groupSet, [row])))
      return { next: [{ kind: "rows", rows: [row], isSized: true }] };
    if (turn.progress > task.since) return { next: [{ ...task, branch: 0, since: turn.progress }] };
    // Nothing went, though nothing was locked, so what is left can go only together.
    return turn.busy.has((topOf(turn.rule)?.row ?? row).key)
      ? { busy: [row] }
      : { next: [{ kind: "rows", rows: [{ ...row, cycle: row.key }], isSized: true }] };
  }

  const most = leavesDatabase(part.rule)
    ? (turn.pace.batchSize ?? rowsPerOutsideJob(part.rule))
    : turn.batchRows;
  const handful = await database.transaction(
    async (tx) => {
      const some = await nextHandful(tx, part, most, after);
      return some && { ...some, holdsKept: await holdsKept(tx, part, some.rows) };
    },
    { revisits: true },
  );
  if (!handful) return { next: [{ ...task, branch: branch + 1, after: undefined }] };
  // It may be only the policy's row itself, which a chain of keys has led back to.
  if (handful.holdsKept && (await isBlocked(turn, [row]))) return { stop: "done" };
  const within = isAmong(part.rule.table, handful.rows);
  const piece: Piece = {
    groups: part.groups,
    within,
    size: handful.size,
    share: 0,
    search: async (tx, current) => ({
      rows: await findRows(tx, current, matchesWithin(current, within)),
      hasMore: false,
    }),
  };
  return {
    next: [
      { kind: "piece", piece, groups: part.groups, part },
      { ...task, after: handful.last },
    ],
  };
}

/** A trigger or another action could keep the row from going, when its children have gone already. */
const mayFailLate = ({ rule, steps }: GroupSet): boolean =>
  steps.filter(isDatabaseStep).length > 1 ||
  rule.tables.some(({ firesOnDelete, hasDisabledKeys }) => firesOnDelete || hasDisabledKeys);

const REHEARSAL_MS = 10_000;

/** Does the row's actions and takes them back. If that takes too long, at least the row's own BEFORE triggers have had their say. */
async function tryWhole(turn: Turn, groupSet: GroupSet, task: TaskOf<"apart">): Promise<Outcome> {
  const next: Task[] = [{ ...task, isTried: true }];
  try {
    return await commitBatch({ ...turn, timeoutMs: REHEARSAL_MS }, async (tx) => {
      const { claimed, busy } = await claim(tx, groupSet, [task.row]);
      await rehearse(turn, claimed);
      return claimed.size > 0 ? { next } : { busy };
    });
  } catch (error) {
    const trouble = troubleOf(error);
    if (!trouble) throw error;
    if (trouble === "faulty") return { failedRows: failuresOf(groupSet, [task.row], asFailure(error)) };
    return trouble === "slow" ? { next } : { busy: [task.row] };
  }
}

/** Does a task for a part of a family, while the policy's own lookups still allow it. To the job, all is about the policy's row. */
export async function asPart(
  turn: Turn,
  part: GroupSet,
  work: (turn: Turn) => Promise<Outcome>,
): Promise<Outcome> {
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
  } = await work({ ...turn, part: current, rule: current.rule, failed: new Set() });
  return {
    ...outcome,
    busy: busy.length > 0 ? [top.row] : [],
    next: next?.map((task) => ({ part, ...task })),
    failedRows: failedRows.slice(0, 1).flatMap(({ error }) => failuresOf(now, [top.row], error)),
  };
}
