import { type SQL, sql } from "drizzle-orm";
import type { Blocker } from "../../core/results.ts";
import { overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { type Candidate, hasKeyIn, isAt, type RowSet, rowSetByKey, without } from "../../postgres/rows.ts";
import { aliased, any, integer, paired, unionAll } from "../../postgres/sql.ts";
import { isKept, matchesWithin, sourceOf } from "../predicate.ts";
import {
  deletedTables,
  type GroupSet,
  guardedLinksOf,
  isDatabaseStep,
  linksOf,
  type Rule,
  removesRows,
  topOf,
  wholeRule,
} from "../rule.ts";
import { type KeptSite, keptSites } from "./kept.ts";
import { childOf, deletes, type Link, linkMatches, numbersOf, restricts, towards } from "./links.ts";
import { blockedByOwners, doubtfulRows, ownershipLinks } from "./owners.ts";
import { GIVEN, outerOf, parentsIn, reachOnce, viaAny } from "./reach.ts";
import { sharedByStaying, waitsForSharers } from "./sharing.ts";

const intoOwnTable = (rule: Pick<Rule, "table" | "steps">): Link[] =>
  linksOf(rule).filter(({ child }) => overlaps(child, rule.table));

/** The links by which a delete could take, or overwrite, a row of the table that an earlier action has yet to see as it is. */
const spoiling = (rule: Pick<Rule, "table" | "steps">): Link[] =>
  intoOwnTable(rule).filter(
    (link) => deletes(link) || (link.on === "delete" && link.writes.length > 0 && keepsWhatGoes(rule)),
  );

const keepsWhatGoes = ({ steps }: Pick<Rule, "steps">): boolean =>
  steps.filter(isDatabaseStep).some(({ isArchived, role }) => isArchived || role === "accompany");

/** Such a row goes first, or with its ancestor, in its own right. */
const goesLeavesFirst = (rule: Rule): boolean =>
  !rule.above && rule.policy.actions.length > 1 && removesRows(rule) && spoiling(rule).length > 0;

/** Deleting one of the policy's rows can unblock another. */
export function blocksItself(rule: Rule): boolean {
  const deleted = deletedTables(rule);
  return (
    goesLeavesFirst(rule) ||
    sharedByStaying(wholeRule(rule)).length > 0 ||
    linksOf(rule).some(({ owners }) => owners) ||
    linksOf(rule).some((link) => restricts(link) && deleted.some((table) => overlaps(table, link.child)))
  );
}

/** Acting on one of the table's rows can update another, which then lies at a new address. */
export const movesOwnRows = (rule: Rule): boolean =>
  intoOwnTable(rule).some(({ writes }) => writes.length > 0);

/** Two jobs on one table would keep finding each other's rows locked or moved. */
export const isEntangled = (rule: Rule): boolean =>
  movesOwnRows(rule) ||
  goesLeavesFirst(rule) ||
  intoOwnTable(rule).some(restricts) ||
  linksOf(rule).some(({ isShareable }) => isShareable);

/** One way for a row to be blocked. */
export interface Obstacle {
  /** Gives `(_root, _by)`: a blocked row and, if another of the given rows would take the obstacle away, that one. */
  query: SQL;
  /** The links that it reads, beside those on the way to them. */
  links: Link[];
  table: Table;
  /** Of a restricting link, or one that leads to somebody else's row. */
  link?: Link;
  cause?: Blocker["cause"];
  kept?: KeptSite;
}

export function obstaclesOf(groupSet: GroupSet): Obstacle[] {
  const { rule } = groupSet;
  const top = topOf(rule);
  const table = top?.groupSet.rule.table ?? rule.table;
  const rowsIn = (home: Table, links: Link[]): SQL =>
    sql`_reach join ${aliased(home)} on ${viaAny("_reach", numbersOf(links))} and ${isAt(home.name, "_reach")}`;
  const obstacles = [
    ...linksOf(groupSet)
      .filter(restricts)
      .map((link) => restrictedBy(groupSet, link)),
    ...keptSites(groupSet).map(
      (kept): Obstacle => ({
        ...kept,
        kept,
        query: sql`select _reach._root, null::bigint from ${rowsIn(kept.table, kept.links)} where ${kept.condition}`,
      }),
    ),
    ...linksOf(groupSet)
      .filter(({ owners }) => owners)
      .map((link) => ownedByOthers(groupSet, link)),
    ...sharedByStaying(groupSet).map(
      (join): Obstacle => ({
        query: waitsForSharers(groupSet, join),
        links: [],
        table: join.table,
        cause: "shared",
      }),
    ),
  ];

  const back = intoOwnTable({ table, steps: groupSet.steps }).filter(deletes);
  const spoilt = spoiling({ table, steps: groupSet.steps });
  if (goesLeavesFirst(rule) && spoilt.length > 0) {
    const due = sql`select _reach._root, _reach._oid, _reach._tid from ${sourceOf(groupSet, rowsIn(table, spoilt))}
      where ${matchesWithin(groupSet, undefined)}`;
    const query = sql`select _root, _by from ${paired(due, GIVEN, "_oid, _tid")} as _due where _root is not null`;
    obstacles.push({ query, links: spoilt, table });
  }
  // The policy's row itself goes only by its own delete, and then last.
  const early = top ? back : back.filter(({ stage }) => stage !== stageOfRemoval(groupSet));
  if (early.length > 0) {
    const led = sql`select _root, _oid, _tid from _reach where ${viaAny("_reach", numbersOf(early))}`;
    const query = top
      ? sql`select _reach._root, null::bigint from ${rowsIn(table, early)} where ${hasKeyIn(table, [top.row.key])}`
      : sql`select _root, null::bigint from (${led} intersect ${GIVEN}) as _itself`;
    obstacles.push({ query, links: early, table });
  }
  return obstacles;
}

const stageOfRemoval = ({ steps }: GroupSet): number | undefined =>
  steps.filter(isDatabaseStep).find((step) => removesRows({ steps: [step] }))?.family?.links[0]?.stage;

/** The links to the rows in which an earlier `set` clears this link's reference, or hands it to a placeholder. */
const clearingOf = (groupSet: GroupSet, link: Link): Link[] =>
  groupSet.steps
    .filter(isDatabaseStep)
    .filter(({ writes = {} }) => link.pairs.some(({ theirs }) => writes[theirs]))
    .flatMap(({ family }) => family?.links ?? [])
    .filter(
      ({ effect, stage, child }) => effect === "write" && stage <= link.stage && overlaps(child, link.child),
    );

const ownedByOthers = (groupSet: GroupSet, link: Link): Obstacle => ({
  query: blockedByOwners(groupSet, link),
  links: ownershipLinks(groupSet).flatMap((each) => clearingOf(groupSet, each)),
  table: link.child,
  link,
  cause: "owned",
});

/** A child blocks nothing if it goes by then, or if an earlier step has cleared its reference. */
function restrictedBy(groupSet: GroupSet, link: Link): Obstacle {
  const { rule } = groupSet;
  const earlier = linksOf(groupSet).filter(
    ({ stage, child }) => stage <= link.stage && overlaps(child, link.child),
  );
  const clearing = clearingOf(groupSet, link);
  const removing = earlier.filter(deletes);
  const isOwn = link.stage === stageOfRemoval(groupSet) && overlaps(link.child, rule.table);
  const parents = sql`from _reach ${parentsIn(link, "_reach")}`;
  const cause = link.key?.onDelete === "cascade" && !rule.policy.onRequest ? ("cascade" as const) : undefined;
  const obstacle = { link, cause, table: link.child, links: [link, ...removing, ...clearing] };
  if (removing.length + clearing.length === 0 && !isOwn) {
    return {
      ...obstacle,
      query: sql`select _reach._root, null::bigint ${parents} where exists (select from ${childOf(link)} where ${linkMatches(link)})`,
    };
  }

  const isPassedOver =
    rule.keep.length > 0 && overlaps(link.child, rule.table)
      ? sql`exists (select from ${aliased(rule.table)} where ${isAt(rule.table.name, "_other")} and ${isKept(groupSet)})`
      : sql`false`;
  const frees = any([
    viaAny("_other", [...(isOwn ? [0] : []), ...numbersOf(removing)]),
    ...(clearing.length > 0 ? [sql`(${viaAny("_other", numbersOf(clearing))} and not ${isPassedOver})`] : []),
  ]);
  const children = sql`select _reach._root, _child.tableoid as _oid, _child.ctid as _tid
    ${parents} join ${childOf(link)} on ${linkMatches(link)}`;
  const freed = sql`select _root as _by, _oid, _tid from _reach as _other where ${frees}`;
  const query = sql`select _root, min(_by) from ${paired(children, freed, "_oid, _tid")} as _children
    where _root is not null group by _root, _oid, _tid having bool_or(_by = _root) is not true`;
  return { ...obstacle, query };
}

export const canBeBlocked = (groupSet: GroupSet): boolean => obstaclesOf(groupSet).length > 0;

/** The links that are read to tell whether a row is blocked. */
export const blockingLinks = (groupSet: GroupSet): Link[] =>
  towards(
    guardedLinksOf(groupSet),
    obstaclesOf(groupSet).flatMap(({ links }) => links),
  );

/**
 * For a `with recursive`. `_waits (_root, _by, _obstacle)`: what is in the way of each of the given rows. `_stuck`: the
 * part of that which stays, if all of them that can go do, together or in some order.
 */
export function stuck(groupSet: GroupSet, rows: RowSet): SQL {
  const obstacles = obstaclesOf(groupSet).map(
    ({ query }, index) => sql`select *, ${integer(index)} from (${query}) as _each`,
  );
  const waits = obstacles.length > 0 ? unionAll(obstacles) : sql`select 0::bigint, 0::bigint, 0 where false`;
  const doubtful = linksOf(groupSet).some(({ owners }) => owners)
    ? sql`${doubtfulRows(groupSet, rows, (link) => clearingOf(groupSet, link))},`
    : sql``;
  // A join would go over all the waits at each step of a chain. In one jsonb value they are found by their key.
  return sql`${reachOnce(
    blockingLinks(groupSet).filter((link) => !restricts(link)),
    rows,
  )}, ${doubtful}
    _waits (_root, _by, _obstacle) as materialized (
      select * from (${waits}) as _all (_root, _by, _obstacle) where _by is distinct from _root),
    _waiting (_for) as materialized (
      select jsonb_object_agg(_by, _roots) from (select _by, jsonb_agg(_root) as _roots from _waits where _by is not null group by _by) as _lists),
    _staying (_root) as (
      select _root from _waits where _by is null
      union (with _last as (table _staying)
        select jsonb_array_elements((table _waiting) -> _root::text)::bigint from _last union all select ${outerOf} from _last)),
    _stuck (_root, _obstacle) as (
      select _root, _obstacle
      from ${paired(sql`table _waits`, sql`select _root as _by, true as _stays from _staying`, "_by")} as _each
      where _root is not null and (_by is null or _stays)
      union select ${outerOf}, _obstacle from _stuck)`;
}

export const blockedRoots = (groupSet: GroupSet, rows: RowSet): SQL =>
  sql`with recursive ${stuck(groupSet, rows)}\ntable _staying`;

/** Takes no lock, so it only saves a batch from trying. */
export async function withoutBlocked<T extends Candidate>(
  tx: Transaction,
  groupSet: GroupSet,
  rows: T[],
): Promise<T[]> {
  if (!canBeBlocked(groupSet) || rows.length === 0) return rows;
  return without(tx, rows, blockedRoots(groupSet, rowSetByKey(groupSet.rule.table, rows)));
}
