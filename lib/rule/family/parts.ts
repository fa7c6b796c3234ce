import { type SQL, sql } from "drizzle-orm";
import { overlaps } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import {
  type Candidate,
  hasKeyIn,
  isAt,
  type RowSet,
  rowSetByKey,
  rowSetFrom,
  rowsOf,
} from "../../postgres/rows.ts";
import { aliased, all, column, constant, integer, unionAll } from "../../postgres/sql.ts";
import { sideOf } from "../pairs.ts";

import { isKept } from "../predicate.ts";
import {
  type DatabaseStep,
  type GroupSet,
  isDatabaseStep,
  isOutsideStep,
  type Join,
  linksOf,
  type OutsideStep,
  type RowKeep,
  type Rule,
  topOf,
} from "../rule.ts";
import { obstaclesOf } from "./blockers.ts";
import { type Graph, keepsOn } from "./graph.ts";
import { keptSites } from "./kept.ts";
import { deletes, hasOnlyParents, type Link, numbersOf, parentOf, restricts, towards } from "./links.ts";
import { isAnothers } from "./owners.ts";
import { ancestors, reach } from "./reach.ts";

/*
 * A large family is taken apart by rules like any other: "delete the rows that hang on this one by this link, unless
 * they are kept". So its parts are locked, tested again, recorded and rid of their resources by the same code.
 */

/** Each level adds a claim to every batch below it. Deeper than this, a part goes whole. */
const MOST_LEVELS = 16;

const levelOf = ({ above }: Rule): number => (above ? 1 + levelOf(above.groupSet.rule) : 0);

const gradualSteps = ({ rule, steps }: GroupSet): DatabaseStep[] =>
  levelOf(rule) < MOST_LEVELS ? steps.filter(isDatabaseStep).filter(({ apart }) => apart) : [];

/** The links along which the steps may take a family apart. */
export const gradualLinks = (groupSet: GroupSet): Link[] =>
  gradualSteps(groupSet).flatMap(({ family }) => family?.links.filter(deletes) ?? []);

/** A rule for each link by which rows hang on `row` itself. */
export function partsOf(groupSet: GroupSet, row: Candidate): GroupSet[] {
  return gradualSteps(groupSet).flatMap(({ family, apart }) =>
    (family?.links ?? [])
      .filter((link) => deletes(link) && link.causes.includes(0) && !link.referrers)
      .flatMap((link) => (apart ? [partOf(groupSet, row, link, apart(link))] : [])),
  );
}

function partOf(groupSet: GroupSet, row: Candidate, link: Link, deletion: DatabaseStep): GroupSet {
  const { rule, now } = groupSet;
  const top = topOf(rule) ?? { groupSet, row };
  const own = top.groupSet.rule;
  const steps = [
    ...groupSet.steps.filter(isOutsideStep).flatMap((step) => resourcesBelow(step, link, deletion)),
    deletion,
  ];
  // The policy's row itself goes last, though a chain of keys may lead back to it.
  const ownKeeps: RowKeep[] = [
    ...own.keep.map(
      (keep): RowKeep => (keep.kind === "newest" ? { kind: "where", condition: isKept(top.groupSet) } : keep),
    ),
    { kind: "where", condition: hasKeyIn(own.table, [top.row.key]) },
  ];
  const ofOthers: RowKeep[] = link.owners
    ? [{ kind: "where", condition: isAnothers(link, own.table, top.row) }]
    : [];
  const graph = { ...own.graph, keeps: [...own.graph.keeps, ...protectors(top.groupSet, top.row)] };
  const keeps = [
    ...graph.keeps,
    ...rule.graph.retained,
    ...ownKeeps.map((keep) => ({ table: own.table, rule: keep })),
  ];
  return {
    rule: {
      ...rule,
      policy: { ...rule.policy, where: undefined, expire: {} },
      table: link.child,
      where: undefined,
      reads: [],
      isReady: undefined,
      age: undefined,
      at: undefined,
      groupBy: [],
      keep: [...keepsOn(keeps, link.child), ...ofOthers],
      steps,
      graph,
      inScope: hangsOn(link, rule, row),
      asked: undefined,
      above: { groupSet, row },
    },
    now,
    groups: [{ values: [], size: 0, newest: [] }],
    steps,
    skipsArchive: groupSet.skipsArchive,
  };
}

/**
 * A row that protects another of the family may lie in a branch that goes sooner, as a tenant's stars do beside its
 * photos. Deleting it would undo the protection, so it counts as kept too.
 */
function protectors(groupSet: GroupSet, row: Candidate): Graph["keeps"] {
  const links = linksOf(groupSet);
  return keptSites(groupSet).flatMap(({ table, condition, joins, links: into, words = "" }) => {
    const path = towards(links, into);
    const start = sql`(select 0 as _id, ${column(table.name, "tableoid")} as _oid, ${column(table.name, "ctid")} as _tid) as _kept`;
    const isInFamily = sql`exists (with recursive ${ancestors(path, start)}
      select from _above join ${rowSetByKey(groupSet.rule.table, [row]).relation} using (_oid, _tid))`;
    // One that lies above the kept row is blocked by it anyway.
    const isAside = (join: Join): boolean =>
      !path.some(({ from }) => overlaps(from, join.table)) && join.alias === join.table.name;
    return joins.filter(isAside).map((join) => {
      const back = {
        ...join,
        through: undefined,
        hasRowsBelow: false,
        own: join.table,
        table,
        alias: table.name,
        from: aliased(table),
      };
      const protects = sql`exists (select from ${back.from} where ${all([join.on, condition, isInFamily])})`;
      return {
        table: join.table,
        rule: { kind: "related" as const, condition: protects, joins: [back] },
        words,
      };
    });
  });
}

function resourcesBelow(step: OutsideStep, top: Link, { family }: DatabaseStep): OutsideStep[] {
  const links = family?.links ?? [];
  const ending = links.filter(({ number }) => step.below?.via.includes(number));
  const via = [...(step.below?.via.includes(top.number) ? [0] : []), ...numbersOf(ending)];
  return step.below && via.length > 0
    ? [{ ...step, below: { ...step.below, via, links: towards(links, ending) } }]
    : [];
}

/** The parent's values are read apart, so that an index on the child's serves. */
function hangsOn(link: Link, { table }: Rule, row: Candidate): SQL {
  const { child, key, pairs } = link;
  const parent = sql`from ${rowSetByKey(table, [row]).relation} join ${parentOf(link)} on ${isAt("_parent", "_batch")}`;
  const isOnly = key && !key.declared && !child.partitioned && child.descendants.length > 0;
  return all([
    ...pairs.map(({ theirs, theirsAs, ours, oursAs, isPeriod, custom }) =>
      custom
        ? sql`exists (select ${parent} where ${custom.test(child.name, "_parent")})`
        : sql`${sideOf(child.name, theirs, theirsAs)} ${sql.raw(isPeriod ? "&&" : "=")} (select ${sideOf("_parent", ours, oursAs)} ${parent})`,
    ),
    link.filter,
    link.isShareable
      ? hasOnlyParents(
          link,
          child.name,
          sql`(_sharer.tableoid, _sharer.ctid) = (select _parent.tableoid, _parent.ctid ${parent})`,
        )
      : undefined,
    isOnly ? sql`${column(child.name, "tableoid")} = ${constant(child.oid, "oid")}` : undefined,
    overlaps(child, table)
      ? sql`(${column(child.name, "tableoid")}, ${column(child.name, "ctid")}) <> (select _parent.tableoid, _parent.ctid ${parent})`
      : undefined,
  ]);
}

/** Some of a part's rows, which do not come to this process one by one. */
export interface Children {
  rows: RowSet;
  size: number;
  /** The highest ctid among them. */
  last: string;
}

/** Rows beyond the ctid `after`, so that the dead rows before it are not read again and again. */
export async function nextChildren(
  tx: Transaction,
  { rule }: GroupSet,
  most: number,
  after?: string,
): Promise<Children | undefined> {
  const beyond = after ? sql`${column(rule.table.name, "ctid")} > ${constant(after, "tid")}` : undefined;
  const [found] = await tx.rows<{ oids: string; tids: string; size: number; last: string }>(sql`
    select array_agg(tableoid)::text as oids, array_agg(ctid)::text as tids, count(*) as size, max(ctid)::text as last
    from (select tableoid, ctid from ${aliased(rule.table)} where ${all([rule.inScope, beyond])} limit ${integer(most)}) as _some`);
  return found?.size ? { ...found, rows: rowSetFrom(found.oids, found.tids) } : undefined;
}

/** One of the rows is kept, or something that hangs on one. */
export async function holdsKept(tx: Transaction, part: GroupSet, rows: RowSet): Promise<boolean> {
  const below = obstaclesOf(part).filter(({ kept }) => kept);
  const queries = [
    ...(part.rule.keep.length > 0
      ? [sql`select from ${rowsOf(part.rule.table, rows)} where ${isKept(part)}`]
      : []),
    ...below.map(({ query }) => sql`select from (${query}) as _kept`),
  ];
  if (queries.length === 0) return false;
  const links = towards(
    linksOf(part),
    below.flatMap((each) => each.links),
  ).filter((link) => !restricts(link));
  return (
    (
      await tx.rows(
        sql`with recursive ${reach(links, rows)} select from (${unionAll(queries)}) as _any limit 1`,
      )
    ).length > 0
  );
}
