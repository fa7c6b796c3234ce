import { type SQL, sql } from "drizzle-orm";
import type { Table } from "../postgres/catalog/catalog.ts";
import { addressOf, keyOf, type RowSet, rowsOf } from "../postgres/rows.ts";
import { aliased, column, name } from "../postgres/sql.ts";
import { blockedRoots, blockingLinks, canBeBlocked } from "./family/blockers.ts";
import { decidingCascades } from "./family/cascades.ts";
import type { Link } from "./family/links.ts";
import { type Lock, locksOf } from "./family/locks.ts";
import { isWatched } from "./family/watch.ts";
import { groupNumber, groupsOf, matches, matchesWithin, sourceOf } from "./predicate.ts";
import {
  type DatabaseStep,
  type GroupSet,
  isDatabaseStep,
  isRanked,
  isRecorded,
  linksOf,
  type Need,
  needsToLock,
  removesRows,
} from "./rule.ts";

/** How a batch is done. Running it, `plan --sql` and the check of privileges all read this. */
export interface Method {
  /**
   * Where one statement can test the rule and act on all the rows `within` a condition. It is tried first.
   * PostgreSQL tests its `where` again on a row that has changed, so it needs a lock only where `locks` has any.
   */
  sweep?: {
    /** Locks the matching rows as it finds them, and fails if one is busy. */
    lock?(within?: SQL): SQL;
    /** Where checking these afterwards can stand in for the locks. */
    cascades?: Link[];
    act(within?: SQL): SQL;
    recorded?: DatabaseStep["sweptChange"];
    /** The step that the statement is, and those that read the rows which it deletes. */
    step: DatabaseStep;
    companions: NonNullable<DatabaseStep["fromDeleted"]>[];
  };
  /** Otherwise the rows are claimed by key: these four, in this order, and then the steps. */
  lockRows(among: SQL): SQL;
  locks: Lock[];
  recheck(rows: RowSet): SQL;
  blocked?(rows: RowSet): SQL;
  steps: DatabaseStep[];
  /** The rows stay, among others that a newest-N rule ranks by an age which a step or its trigger could move. */
  guardsAges: boolean;
  needs: Need[];
}

/** `limit` is the most related rows that a step writes. */
export function methodOf(groupSet: GroupSet, limit?: number): Method {
  const { rule } = groupSet;
  const { table } = rule;
  const own = table.name;
  const locks = locksOf(groupSet, limit);
  const guardsAges = isRanked(rule) && !removesRows(groupSet);
  const isBlockable = canBeBlocked(groupSet);
  const matching = (within?: SQL): SQL => (within ? matchesWithin(groupSet, within) : matches(groupSet));

  const steps = groupSet.steps.filter(isDatabaseStep);
  const step = steps.at(-1);
  const companions = steps.flatMap(({ fromDeleted }) => fromDeleted ?? []);
  const isSimple =
    groupSet.steps.length === 1 + companions.length &&
    (!isRecorded(groupSet) || step?.sweptChange) &&
    !isWatched(groupSet) &&
    !guardsAges &&
    !isBlockable;
  const statement = isSimple ? step?.sweep : undefined;
  const lock = (within?: SQL): SQL =>
    sql`select array_agg(tableoid)::text as oids, array_agg(ctid)::text as tids from (
      select ${column(own, "tableoid")}, ${column(own, "ctid")} from ${sourceOf(groupSet)} where ${matching(within)}
      for update of ${name(own)} nowait) as _locked`;
  const reading = (each: Table): Need => ({ table: each, privilege: "SELECT" });

  return {
    sweep: step &&
      statement && {
        step,
        companions,
        lock: locks.length > 0 ? lock : undefined,
        act: (within) => statement(groupsOf(groupSet), matching(within)),
        cascades: decidingCascades(groupSet, locks),
        recorded: step.sweptChange,
      },
    // `for update`, and nothing weaker, makes the insert of a protecting child wait for its foreign key.
    lockRows: (
      among,
    ) => sql`select ${keyOf(table)} as key, ${addressOf(own)} from ${aliased(table)} where ${among}
      for update skip locked`,
    locks,
    recheck: (
      rows,
    ) => sql`select array_to_json(array_agg(array[_batch._root, ${groupNumber(groupSet)}])) as matched
      from ${sourceOf(groupSet, rowsOf(table, rows))}
      where ${matchesWithin(groupSet, undefined)}`,
    blocked: isBlockable ? (rows) => blockedRoots(groupSet, rows) : undefined,
    steps,
    guardsAges,
    needs: [
      ...(statement && locks.length === 0 ? [reading(table)] : needsToLock(table)),
      ...locks.flatMap(({ needs }) => needs),
      ...blockingLinks(groupSet).flatMap(({ parent, child }) => [reading(parent), reading(child)]),
      ...groupSet.steps.flatMap(({ needs }) => needs),
      // An erasure counts every row that it reaches or retains.
      ...(rule.asked ? linksOf(groupSet) : []).map(({ child }) => reading(child)),
      ...rule.graph.retained.map((each) => reading(each.table)),
    ],
  };
}

/** What is deleted outside cannot be brought back, so some steps commit before the first call. */
export const stagesOf = (whole: GroupSet): { before: GroupSet; after: GroupSet } => ({
  before: { ...whole, steps: whole.steps.filter(({ commitsFirst }) => commitsFirst) },
  after: { ...whole, steps: whole.steps.filter(({ commitsFirst }) => !commitsFirst) },
});
