import { sql } from "drizzle-orm";
import type { Claimed } from "../postgres/batch/claimed.ts";
import type { Catalog, Table } from "../postgres/catalog/catalog.ts";
import { type Cascade, deletes } from "../postgres/family/links.ts";
import { numbersOf, reach, viaAny } from "../postgres/family/reach.ts";
import { isAt } from "../postgres/rows.ts";
import { image, list, only } from "../postgres/sql.ts";
import { changeTo, type Recording, storedColumns, type Undo } from "./change.ts";
import { recordOverwrites } from "./record-overwrites.ts";

/** The table and its inheritance children. A child may have columns of its own, and its rows must go back to it. */
export async function readHomes(catalog: Catalog, table: Table): Promise<Table[]> {
  const homes = [table];
  for (const oid of table.partitioned ? [] : table.descendants) homes.push(await catalog.table(oid));
  return homes;
}

/** Copies what a delete is about to take or overwrite, while all of it is locked. */
export async function recordDeletion(
  { tx, rows, keys }: Claimed,
  cascade: Cascade,
  homes: Table[],
  undo: Undo,
): Promise<void> {
  const links = cascade.links.filter(deletes);
  function deleted(table: Table, numbers: number[], root: boolean): Recording {
    const columns = storedColumns(table);
    return {
      change: { ...changeTo(table, "delete", columns), root },
      rows: sql`select _keys._key, ${image("_row", columns)} as _before, null::text[] as _after
        from _deleted join ${only(table)} as _row on ${viaAny("_deleted", numbers)} and ${isAt("_row", "_deleted")}
        join _keys on _keys._root = _deleted._root`,
    };
  }
  const overwrites = recordOverwrites(cascade, sql`select *, null::jsonb from _reach`, sql`_keys`);
  const records = await undo(tx, [
    ...overwrites.recordings,
    ...[...new Set(links.map(({ child }) => child))]
      .reverse()
      .map((table) => deleted(table, numbersOf(links.filter(({ child }) => child === table)), false)),
    ...homes.map((home) => deleted(home, [0], true)),
  ]);
  await tx.affect(
    sql`with recursive ${list([
      reach(cascade, links, rows),
      sql`_keys as (select * from ${keys})`,
      sql`_deleted as (select distinct on (_oid, _tid) * from _reach order by _oid, _tid, _link, _root)`,
      ...overwrites.definitions,
      ...records,
    ])} select`,
  );
}
