import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { addCounts } from "../core/lists.ts";
import type { Catalog, Table } from "../postgres/catalog/catalog.ts";
import type { Change, Recording, Undo } from "../postgres/change.ts";
import { isAt, keyOf } from "../postgres/rows.ts";
import { image, list, only, paired } from "../postgres/sql.ts";
import type { Claimed } from "../rule/claimed.ts";
import { deletes, type Family, numbersOf } from "../rule/family/links.ts";
import { reachOnce, viaAny } from "../rule/family/reach.ts";
import { changeTo, deletedColumns } from "./change.ts";
import { recordOverwrites } from "./record-overwrites.ts";

/** Each table with its inheritance children. A child may have columns of its own, and its rows must go back to it. */
export type Homes = Map<Table, Table[]>;

export async function readHomes(catalog: Catalog, { root, links }: Family): Promise<Homes> {
  const homes: Homes = new Map();
  for (const table of new Set([root, ...links.filter(deletes).map(({ child }) => child)])) {
    const heirs: Table[] = [];
    for (const oid of table.partitioned ? [] : table.descendants) heirs.push(await catalog.table(oid));
    homes.set(table, [table, ...heirs]);
  }
  return homes;
}

/** Copies what a delete is about to take or overwrite, while all of it is locked. Returns how many rows each other table loses, by its oid. */
export async function recordDeletion(
  { tx, rows, keys, groupSet }: Claimed,
  family: Family,
  takesRoot: boolean,
  homes: Homes,
  undo: Undo,
  isArchived: boolean,
): Promise<Record<string, number>> {
  const links = family.links.filter(deletes);
  const tables = [...new Set(links.map(({ child }) => child))];
  const into = (table: Table): number[] => numbersOf(links.filter(({ child }) => child === table));
  const deleted = (table: Table, numbers: number[], root: boolean): Recording[] =>
    (homes.get(table) ?? []).map((home) => ({
      change: { ...changeTo(home, "delete", deletedColumns(home, isArchived)), root },
      rows: sql`select _deleted._key, ${image("_row", deletedColumns(home, isArchived))} as _before, null::text[] as _after
        from _deleted join ${only(home)} as _row on ${viaAny("_deleted", numbers)} and ${isAt("_row", "_deleted")}`,
    }));
  const taken = sql`from _reach ${takesRoot ? sql`` : sql`where _link > 0`}`;
  const overwrites = recordOverwrites(family.links, sql`select *, null::jsonb ${taken}`, sql`_keys`);
  const records = await undo(tx, [
    ...overwrites.recordings,
    ...tables.toReversed().flatMap((table) => deleted(table, into(table), false)),
    ...(takesRoot ? deleted(family.root, [0], !groupSet.rule.above) : []),
  ]);
  const counts = await tx.rows<{ link: number; rows: number }>(
    sql`with recursive ${list([
      reachOnce(links, rows),
      sql`_keys as (select * from ${keys})`,
      sql`_deleted as (select distinct on (_oid, _tid) * from ${paired(sql`select * ${taken}`, sql`table _keys`, "_root")} as _each
        where _link is not null order by _oid, _tid, _link, _root)`,
      ...overwrites.definitions,
      ...records,
    ])} select _link as link, count(*) as rows from _deleted group by _link`,
  );
  const byLink = new Map(counts.map(({ link, rows: count }) => [link, count]));
  return addCounts(...links.map(({ number, child }) => ({ [child.oid]: byLink.get(number) ?? 0 })));
}

/** A delete that takes nothing else is recorded from its own `returning`, so that no row is read twice. */
export const sweptDeletion = (table: Table, isArchived: boolean): { change: Change; returning: SQL } => ({
  change: { ...changeTo(table, "delete", deletedColumns(table, isArchived)), root: true },
  returning: sql`${keyOf(table)} as _key, ${image(table.name, deletedColumns(table, isArchived))} as _before, null::text[] as _after`,
});
