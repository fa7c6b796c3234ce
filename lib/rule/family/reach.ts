import { type SQL, sql } from "drizzle-orm";
import type { Transaction } from "../../postgres/client/database.ts";
import { asRowSet, isAt, type RowSet } from "../../postgres/rows.ts";
import { all, column, integer, list, paired, unionAll } from "../../postgres/sql.ts";
import {
  childOf,
  deletes,
  hasOnlyParents,
  inOrder,
  type Link,
  linkMatches,
  numbersOf,
  parentOf,
  restricts,
  towards,
} from "./links.ts";

/** `_reach._link` is one of these. */
export const viaAny = (relation: string, numbers: number[]): SQL =>
  numbers.length > 0 ? sql`${column(relation, "_link")} in (${list(numbers.map(integer))})` : sql`false`;

/** The rows of `relation` that the link leads on from, as `_parent`. */
export const parentsIn = (link: Link, relation: string): SQL =>
  sql`join ${parentOf(link)} on ${viaAny(relation, link.causes)} and ${isAt("_parent", relation)}`;

/** One step down a link, from the rows of `_level`. It leaves a child that has a parent outside them. */
export function descent(link: Link): SQL {
  const goes = sql`exists (select from _level as _going where ${viaAny("_going", link.causes)} and ${isAt("_sharer", "_going")})`;
  const isLast = link.isShareable ? hasOnlyParents(link, "_child", goes) : undefined;
  return sql`from _level ${parentsIn(link, "_level")}
    join ${childOf(link)} on ${all([linkMatches(link), isLast])}`;
}

/** The rows from which `_reach` started, each with its number as `_by`. */
export const GIVEN = sql`select _root as _by, _oid, _tid from _reach where _link = 0`;

/** The body of the recursive query `self`: `start`, then each of `levels`, which read the last as `_level`. */
export const recursion = (self: string, start: SQL, levels: SQL[], mayRepeat = true): SQL =>
  levels.length > 0
    ? sql`${start}\nunion ${mayRepeat ? sql`` : sql`all `}(with _level as (table ${sql.raw(self)})\n${unionAll(levels)})`
    : start;

/**
 * `_reach (_root, _link, _oid, _tid)`, for a `with recursive`: the given rows, and every row that `links`
 * lead to from each. Whole levels are joined at a time, so a missing index costs one scan, not one a row.
 */
export function reach(links: Link[], rowSet: RowSet): SQL {
  const start = sql`select _root, 0, _oid, _tid from ${rowSet.relation}`;
  return sql`_reach (_root, _link, _oid, _tid) as materialized (${recursion("_reach", start, links.map(levelOf), !isTree(links))})`;
}

const levelOf = (link: Link): SQL =>
  sql`select _level._root, ${integer(link.number)}, _child.tableoid, _child.ctid ${descent(link)}`;

/** `_outer` is one jsonb value, which has a limit. */
const MOST_NESTED = 1_000_000;

/**
 * The same rows, where a table cascades into itself and a chain of given rows would be walked once for each. A given
 * row that is the child of another keeps its own family, so what stops it must be passed on with `outerOf`.
 */
export function reachOnce(links: Link[], rowSet: RowSet): SQL {
  const leadsOnAlike = ({ number }: Link): boolean =>
    links.every(({ causes }) => !causes.includes(number) || causes.includes(0));
  const loops = links.filter(
    (link) => deletes(link) && link.causes.includes(link.number) && leadsOnAlike(link),
  );
  if (loops.length === 0) return sql`${reach(links, rowSet)}, _outer as (select null::jsonb)`;
  const levels = links.map(levelOf);
  const met = paired(sql`table _children`, sql`select _root as _inner, _oid, _tid from _given`, "_oid, _tid");
  return sql`_given as materialized (select _root, 0 as _link, _oid, _tid from ${rowSet.relation}),
    _children (_root, _link, _oid, _tid) as (with _level as (table _given) ${unionAll(levels)}),
    _met as materialized (
      select *, _inner is not null and ${viaAny("_each", numbersOf(loops))}
        and (select count(*) from _given) <= ${integer(MOST_NESTED)} as _is_nested
      from ${met} as _each where _root is not null),
    _below (_root, _link, _oid, _tid) as (${recursion("_below", sql`select _root, _link, _oid, _tid from _met where not _is_nested`, levels)}),
    _reach as materialized (table _given union select _root, _link, _oid, _tid from _met where _is_nested union table _below),
    _outer as materialized (select jsonb_object_agg(_inner, _roots) from (
      select _inner, jsonb_agg(_root) as _roots from _met where _is_nested group by _inner) as _lists)`;
}

/** After `reachOnce`: each given row in whose family `_root` lies. */
export const outerOf = sql`jsonb_array_elements((table _outer) -> _root::text)::bigint`;

/** Each link leads on from one earlier link, by a foreign key, so no row is met twice on it. */
const isTree = (links: Link[]): boolean =>
  links.every(({ causes, key }) => causes.length === 1 && key?.enforced && !key.temporal) &&
  inOrder(links) !== undefined;

/** The rows that the links `via` lead to, each under the number of the row that it hangs on. */
export function reached(links: Link[], via: number[], rows: RowSet): RowSet {
  const path = towards(
    links,
    links.filter(({ number }) => via.includes(number)),
  );
  if (path.length === 0) return rows;
  return asRowSet(
    sql`with recursive ${reach(path, rows)} select _root, _oid, _tid from _reach where ${viaAny("_reach", via)}`,
  );
}

/**
 * `_above (_id, _link, _oid, _tid)`, for a `with recursive`: the rows of `start`, and all that they hang on by `links`.
 * `_link` is the one by which the way up came to the row, or 0 for those of `start`.
 */
export function ancestors(links: Link[], start: SQL): SQL {
  const levels = links.map((link) => {
    const leadsOn = [0, ...numbersOf(links.filter(({ causes }) => causes.includes(link.number)))];
    return sql`select _level._id, ${integer(link.number)}, _parent.tableoid, _parent.ctid
      from _level join ${childOf(link)} on ${viaAny("_level", leadsOn)} and ${isAt("_child", "_level")}
      join ${parentOf(link)} on ${linkMatches(link)}`;
  });
  return sql`_above (_id, _link, _oid, _tid) as (${recursion("_above", sql`select _id, 0, _oid, _tid from ${start}`, levels)})`;
}

/** Whether the rows' families, the rows included, have more than `most` rows. It stops counting there. */
export async function outnumbers(
  tx: Transaction,
  links: Link[],
  rows: RowSet,
  most: number,
): Promise<boolean> {
  const changing = links.filter((link) => !restricts(link));
  if (changing.length === 0) return false;
  const family = byValues(changing, rows) ?? sql`with recursive ${reach(changing, rows)} select from _reach`;
  return (await tx.rows(sql`${family} offset ${integer(most)} limit 1`)).length > 0;
}

/** A query with a row for each of a tree's, which reads the leaves from their indexes alone. */
function byValues(links: Link[], rows: RowSet): SQL | undefined {
  if (!isTree(links) || links.some(({ parent, from }) => parent !== from)) return undefined;
  const levelOf = (link: Link): SQL => {
    const above = links.find(({ number }) => link.causes.includes(number));
    const parents = above
      ? levelOf(above)
      : sql`select _parent.* from ${rows.relation} join ${parentOf(link)} on ${isAt("_parent", "_batch")}`;
    return sql`select _child.* from (${parents}) as _parent join ${childOf(link)} on ${linkMatches(link)}`;
  };
  return unionAll([
    sql`select from ${rows.relation}`,
    ...links.map((link) => sql`select from (${levelOf(link)}) as _level`),
  ]);
}
