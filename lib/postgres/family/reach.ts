import { type SQL, sql } from "drizzle-orm";
import { isAt, type RowSet } from "../rows.ts";
import { all, column, integer, joins, list, only, unionAll } from "../sql.ts";
import { type Cascade, causesOf, type Link } from "./links.ts";

/** `_reach._link` is one of these. */
export const viaAny = (relation: string, numbers: number[]): SQL =>
  sql`${column(relation, "_link")} in (${list(numbers.map(integer))})`;

export const numbersOf = (links: Link[]): number[] => links.map(({ number }) => number);

/** The rows of `relation` that the link's key points at, as `_parent`. */
export const parentsOf = (cascade: Cascade, link: Link, relation: string): SQL =>
  sql`join ${only(link.parent)} as _parent
    on ${viaAny(relation, causesOf(cascade, link))} and ${isAt("_parent", relation)}`;

export const keyMatches = ({ key }: Pick<Link, "key">): SQL =>
  all(
    key.childColumns.map((name, index) =>
      joins(
        column("_child", name),
        column("_parent", key.parentColumns[index] ?? name),
        key.temporal && index === key.childColumns.length - 1,
      ),
    ),
  );

/** One step down a link, from the rows of `_level`. */
export const descent = (cascade: Cascade, link: Link): SQL =>
  sql`from _level ${parentsOf(cascade, link, "_level")}
    join ${only(link.child)} as _child on ${keyMatches(link)}`;

/** The body of the recursive query `self`: `start`, then each of `levels`, which read the last as `_level`. */
export const recursion = (self: string, start: SQL, levels: SQL[]): SQL =>
  levels.length > 0
    ? sql`${start}\nunion (with _level as (table ${sql.raw(self)})\n${unionAll(levels)})`
    : start;

/**
 * `_reach (_root, _link, _oid, _tid)`, for a `with recursive`: the given rows, and every row that `links`
 * lead to from each. Whole levels are joined at a time, so a missing index costs one scan, not one a row.
 */
export function reach(cascade: Cascade, links: Link[], rowSet: RowSet): SQL {
  const start = sql`select _root, 0, _oid, _tid from ${rowSet.relation}`;
  const levels = links.map(
    (link) =>
      sql`select _level._root, ${integer(link.number)}, _child.tableoid, _child.ctid ${descent(cascade, link)}`,
  );
  return sql`_reach (_root, _link, _oid, _tid) as materialized (${recursion("_reach", start, levels)})`;
}

/** `_above (_id, _oid, _tid)`, for a `with recursive`: the rows of `start`, and all that they hang on by `links`. */
export function ancestors(links: Link[], start: SQL): SQL {
  const levels = links.map(
    (link) => sql`select _level._id, _parent.tableoid, _parent.ctid
      from _level join ${only(link.child)} as _child on ${isAt("_child", "_level")}
      join ${only(link.parent)} as _parent on ${keyMatches(link)}`,
  );
  return sql`_above (_id, _oid, _tid) as (${recursion("_above", start, levels)})`;
}
