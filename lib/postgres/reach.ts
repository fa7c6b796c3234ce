import { type SQL, sql } from "drizzle-orm";
import { type Cascade, deletes, type Link } from "./cascade.ts";
import type { Table } from "./catalog.ts";
import type { Transaction } from "./database.ts";
import { type Address, isAt, type Row, type Seed, seedOf } from "./rows.ts";
import { all, column, integer, list, only, unionAll } from "./sql.ts";

/** `_reach._link` is one of these. */
export const viaAny = (relation: string, numbers: number[]): SQL =>
  sql`${column(relation, "_link")} in (${list(numbers.map(integer))})`;

/** The `_link` numbers under which a table's deleted rows appear. */
function deletedFrom({ root, links }: Cascade, table: Table): number[] {
  const numbers = links.filter((link) => deletes(link) && link.child === table).map(({ number }) => number);
  return table === root ? [0, ...numbers] : numbers;
}

/** The rows of `relation` that the link's key points at, as `_parent`. */
export const parentsOf = (cascade: Cascade, link: Link, relation: string): SQL =>
  sql`join ${only(link.parent)} as _parent
    on ${viaAny(relation, deletedFrom(cascade, link.from))} and ${isAt("_parent", relation)}`;

export const keyMatches = ({ key }: Pick<Link, "key">): SQL =>
  all(
    key.childColumns.map(
      (name, index) =>
        sql`${column("_child", name)} = ${column("_parent", key.parentColumns[index] ?? name)}`,
    ),
  );

/**
 * `_reach (_root, _link, _oid, _tid)`, for a `with recursive`: the seed's rows, and every row that `links`
 * lead to from each. Whole levels are joined at a time, so a missing index costs one scan, not one a row.
 */
export function reach(cascade: Cascade, links: Link[], seed: Seed): SQL {
  const start = sql`select _root, 0, _oid, _tid from ${seed.relation}`;
  const levels = links.map(
    (link) => sql`select _level._root, ${integer(link.number)}, _child.tableoid, _child.ctid
    from _level ${parentsOf(cascade, link, "_level")}
    join ${only(link.child)} as _child on ${keyMatches(link)}`,
  );
  const below = links.length > 0 ? sql`union (with _level as (table _reach)\n${unionAll(levels)})` : sql``;
  return sql`_reach (_root, _link, _oid, _tid) as materialized (${start}\n${below})`;
}

export interface Descendant extends Address {
  link: Link;
  /** The policy's row that it descends from. */
  root: Row;
}

export async function readDescendants(
  tx: Transaction,
  cascade: Cascade,
  links: Link[],
  rows: Row[],
): Promise<Descendant[]> {
  if (links.length === 0 || rows.length === 0) return [];
  const found = await tx.rows<Address & { _root: number; _link: number }>(sql`
    with recursive ${reach(cascade, links, seedOf(rows))}
    select _root, _link, _oid::text as oid, _tid::text as tid from _reach where _link > 0`);
  return found.flatMap(({ _root, _link, oid, tid }) => {
    const [link, root] = [cascade.links[_link - 1], rows[_root - 1]];
    return link && root ? [{ link, root, oid, tid }] : [];
  });
}
