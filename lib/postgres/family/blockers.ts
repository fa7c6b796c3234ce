import { type SQL, sql } from "drizzle-orm";
import type { Blocker } from "../../core/results.ts";
import { displayName, type Table, type TableName } from "../catalog/catalog.ts";
import type { Transaction } from "../client/database.ts";
import { type Candidate, isAt, type RowSet, rowSetByKey, without } from "../rows.ts";
import { isKept, matchesWithin, sourceOf } from "../rule/predicate.ts";
import { type GroupSet, isDatabaseStep, type Rule, removesRows } from "../rule/rule.ts";
import { aliased, integer, only, unionAll } from "../sql.ts";
import { deletes, type Link, overlaps, reentries, restricts, towards } from "./links.ts";
import { keyMatches, parentsOf, reach, viaAny } from "./reach.ts";

/** The delete could cascade to a row that the policy keeps. */
export const threatensKept = (rule: Rule): boolean =>
  rule.keep.length > 0 && reentries(rule.cascade).length > 0;

/**
 * The delete could cascade to a row that is due for the earlier actions, which it would then miss. Such a
 * row goes first, in its own right.
 */
const goesLeavesFirst = (rule: Rule): boolean => rule.steps.length > 1 && reentries(rule.cascade).length > 0;

/** Deleting one of the table's rows can unblock another. */
export const blocksItself = (rule: Rule): boolean =>
  goesLeavesFirst(rule) ||
  rule.cascade.links.some((link) => restricts(link) && overlaps(link.child, rule.table));

/** Acting on one of the table's rows can update another, which then lies at a new address. */
export const movesOwnRows = ({ table, cascade, steps }: Rule): boolean =>
  cascade.links.some((link) => !deletes(link) && !restricts(link) && overlaps(link.child, table)) ||
  steps.filter(isDatabaseStep).some(({ related }) => related && overlaps(related.join.table, table));

/** One pass over the table can leave rows that the next would take. */
export const mayNeedMorePasses = (rule: Rule): boolean => blocksItself(rule) || movesOwnRows(rule);

const readsOwnDescendants = (rule: Rule): boolean => threatensKept(rule) || goesLeavesFirst(rule);

export const canBeBlocked = ({ rule, steps }: Pick<GroupSet, "rule" | "steps">): boolean =>
  removesRows({ steps }) && (rule.cascade.links.some(restricts) || readsOwnDescendants(rule));

/** The links that are read to tell whether a row is blocked. */
export function blockingLinks(rule: Rule): Link[] {
  const restricting = rule.cascade.links.filter(restricts);
  const targets = restricting.flatMap(({ from, child }) => [from, child]);
  if (readsOwnDescendants(rule)) targets.push(rule.table);
  return [...towards(rule.cascade, targets), ...restricting];
}

/**
 * `_blocked (_root, _link, _oid, _tid)`, for a `with recursive`: the given rows that cannot be deleted, the
 * link that says so (0 for a kept row) and, where it may be one of the policy's own, the row that blocks it.
 */
function blocked(groupSet: GroupSet, rowSet: RowSet): SQL {
  const { rule } = groupSet;
  const links = blockingLinks(rule);
  const reasons = links.filter(restricts).map((link) => restrictedBy(rule, link));
  const own = sql`_reach join ${aliased(rule.table)} on ${isAt(rule.table.name, "_reach")}`;
  const isDescendant = viaAny(
    "_reach",
    reentries(rule.cascade).map(({ number }) => number),
  );
  if (threatensKept(rule)) {
    reasons.push(sql`select _reach._root, 0, null::oid, null::tid from ${own}
      where ${isDescendant} and ${isKept(groupSet)}`);
  }
  if (goesLeavesFirst(rule)) {
    const others = sql`${own} join _reach as _top on _top._root = _reach._root and _top._link = 0
      and not (${isAt(rule.table.name, "_top")})`;
    reasons.push(sql`select _reach._root, _reach._link, _reach._oid, _reach._tid from ${sourceOf(groupSet, others)}
      where ${matchesWithin(groupSet, isDescendant)}`);
  }
  return sql`${reach(rule.cascade, links.filter(deletes), rowSet)},
    _blocked (_root, _link, _oid, _tid) as (${unionAll(reasons)})`;
}

function restrictedBy({ cascade, table }: Rule, link: Link): SQL {
  const parents = sql`from _reach ${parentsOf(cascade, link, "_reach")}`;
  const deleted = [table, ...cascade.links.filter(deletes).map(({ child }) => child)];
  if (!deleted.some((each) => overlaps(each, link.child))) {
    return sql`select _reach._root, ${integer(link.number)}, null::oid, null::tid ${parents}
      where exists (select from ${only(link.child)} as _child where ${keyMatches(link)})`;
  }
  // A child that goes in the same delete blocks nothing.
  return sql`select _reach._root, ${integer(link.number)}, _child.tableoid, _child.ctid ${parents}
    join ${only(link.child)} as _child on ${keyMatches(link)}
    where not exists (select from _reach as _deleted where _deleted._root = _reach._root and ${isAt("_child", "_deleted")})`;
}

export const blockedRoots = (groupSet: GroupSet, rowSet: RowSet): SQL =>
  sql`with recursive ${blocked(groupSet, rowSet)}\nselect distinct _root from _blocked`;

/** Takes no lock, so it only saves a batch from trying. */
export async function withoutBlocked<T extends Candidate>(
  tx: Transaction,
  groupSet: GroupSet,
  rows: T[],
): Promise<T[]> {
  if (!canBeBlocked(groupSet) || rows.length === 0) return rows;
  return without(tx, rows, blockedRoots(groupSet, rowSetByKey(groupSet.rule.table, rows)));
}

/**
 * `_stuck (_root, _link)`, for a `with recursive` that defines `_matched`: the rows still blocked when a run
 * is over. A row that only other expired rows block is freed as they go, unless one of those is stuck.
 */
export function stuck(groupSet: GroupSet): SQL {
  if (!canBeBlocked(groupSet)) return sql`_stuck (_root, _link) as (select 0::bigint, 0 where false)`;
  return sql`${blocked(groupSet, { relation: sql`_matched` })},
    _waits as materialized (
      select _blocked._root, _link, _matched._root as _by from _blocked left join _matched using (_oid, _tid)),
    _stuck (_root, _link) as (
      select _root, _link from _waits where _by is null
      union select _waits._root, _waits._link from _waits join _stuck on _stuck._root = _waits._by)`;
}

export async function blockerOf(
  tx: Transaction,
  rule: Rule,
  linkNumber: number,
  rows: number,
): Promise<Blocker> {
  const link = rule.cascade.links[linkNumber - 1];
  if (!link) return { rows, table: displayName(rule.table) };
  const isOwnKind = overlaps(link.child, link.from) || overlaps(link.child, rule.table);
  const blocker = { rows, table: displayName(link.child), key: link.key.name };
  return isOwnKind
    ? blocker
    : { ...blocker, with: [blocker.table, ...(await restrictingBelow(tx, rule, link.child))] };
}

/** The tables that would block in their turn, were `table` deleted from. */
async function restrictingBelow(tx: Transaction, rule: Rule, table: Table): Promise<string[]> {
  const found = await tx.rows<TableName>(sql`
    with recursive below (oid, restricts) as (
      select ${table.oid}::text::oid, false
      union
      select conrelid, confdeltype <> 'c' from below join pg_constraint on confrelid = below.oid
      where contype = 'f' and conparentid = 0 and confdeltype in ('a', 'r', 'c')
        and conrelid not in (confrelid, ${rule.table.oid}::text::oid, ${table.oid}::text::oid)
    )
    select n.nspname as schema, c.relname as name, pg_table_is_visible(c.oid) as visible
    from below join pg_class c using (oid) join pg_namespace n on n.oid = c.relnamespace
    where restricts order by 1, 2`);
  return found.map(displayName);
}
