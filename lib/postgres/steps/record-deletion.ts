import { sql } from "drizzle-orm";
import { type Cascade, deletes } from "../cascade.ts";
import type { Catalog, Table } from "../catalog.ts";
import { changeTo, type Recording, storedColumns, type Undo } from "../change.ts";
import type { Transaction } from "../database.ts";
import { numbersOf, reach, viaAny } from "../reach.ts";
import { isAt, keysOf, type Row, seedOf } from "../rows.ts";
import { image, list, only } from "../sql.ts";
import { recordOverwrites } from "./record-overwrites.ts";

/** The table and its inheritance children. A child may have columns of its own, and its rows must go back to it. */
export async function readHomes(catalog: Catalog, table: Table): Promise<Table[]> {
  const homes = [table];
  for (const oid of table.partitioned ? [] : table.descendants) homes.push(await catalog.table(oid));
  return homes;
}

/** Copies what a delete is about to take or overwrite, while all of it is locked. */
export async function recordDeletion(
  tx: Transaction,
  cascade: Cascade,
  homes: Table[],
  undo: Undo,
  rows: Row[],
): Promise<void> {
  const links = cascade.links.filter(deletes);
  const keys = sql`_keys`;
  function deleted(table: Table, numbers: number[], root: boolean): Recording {
    const columns = storedColumns(table);
    return {
      change: { ...changeTo(table, "delete", columns), root },
      rows: sql`select _keys._key, ${image("_row", columns)} as _before, null::text[] as _after
        from _deleted join ${only(table)} as _row on ${viaAny("_deleted", numbers)} and ${isAt("_row", "_deleted")}
        join _keys on _keys._root = _deleted._root`,
    };
  }
  const overwrites = recordOverwrites(cascade, sql`select *, null::jsonb from _reach`, keys);
  const records = await undo(tx, [
    ...overwrites.recordings,
    ...[...new Set(links.map(({ child }) => child))]
      .reverse()
      .map((table) => deleted(table, numbersOf(links.filter(({ child }) => child === table)), false)),
    ...homes.map((home) => deleted(home, [0], true)),
  ]);
  await tx.affect(
    sql`with recursive ${list([
      reach(cascade, links, seedOf(rows)),
      sql`_keys as (select * from ${keysOf(rows)})`,
      sql`_deleted as (select distinct on (_oid, _tid) * from _reach order by _oid, _tid, _link, _root)`,
      ...overwrites.definitions,
      ...records,
    ])} select`,
  );
}
