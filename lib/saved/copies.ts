import { type SQL, sql } from "drizzle-orm";
import type { Catalog, Column, Table } from "../postgres/catalog/catalog.ts";
import { overlaps } from "../postgres/catalog/catalog.ts";
import type { Change } from "../postgres/change.ts";
import type { Transaction } from "../postgres/client/database.ts";
import {
  ALWAYS,
  all,
  cast,
  column,
  constant,
  fragment,
  integer,
  list,
  name,
  texts,
} from "../postgres/sql.ts";
import { takeLock } from "../state/lock.ts";
import { asideTables, undoChanges, undoRows } from "../state/schema.ts";
import { asideTable } from "./aside.ts";
import { columnsNow, isNumberedLike, tableNow } from "./layout.ts";
import { HAS_ROWS, SAVED_ROWS, unpack } from "./records.ts";

/** Rows of one table, all of one layout, that lie in the `retention` schema. Conditions have `as` in scope. */
export interface Copies {
  schema: string;
  name: string;
  /** Absent where it has since been dropped, or renamed in a way that cannot be followed. */
  table?: Table;
  /** By the names that they have now. */
  columns: string[];
  /** Those of them that a migration is known to have dropped. */
  dropped: string[];
  /** Where they are not whole rows but the record of an update or an insert: the columns that it wrote. */
  written?: string[];
  /** A from list and a where. The rows have the columns that `as` has now, and its name. */
  matching(as: Table, condition: SQL): SQL;
  /** The same for the values of some columns that are, in lower case, among those that a query gives. */
  having(columns: string[], values: SQL): SQL;
  remove(tx: Transaction, as: Table, condition: SQL): Promise<number>;
  overwrite(tx: Transaction, as: Table, overwrite: Overwrite): Promise<number>;
}

export interface Overwrite {
  condition: SQL;
  values: [Pick<Column, "name" | "type">, SQL][];
  /** Of the record of an update: the row itself has got these values, and a restore must find it as the record says. */
  isInRow?: boolean;
}

/** All that we hold of users' rows: undo records, expired or not, what waits for an archive, and partitions set aside. */
export async function readCopies(
  tx: Transaction,
  catalog: Catalog,
  { onlyRestorable = false, policies }: { onlyRestorable?: boolean; policies?: string[] } = {},
): Promise<Copies[]> {
  const isWanted = all([
    onlyRestorable ? sql`expires_at > now()` : ALWAYS,
    policies && sql`policy = any(${texts(policies)})`,
  ]);
  const layouts = await tx.rows<{ change: Change; ids: string[] }>(sql`
    select change - '{root,follows,archive,belongsTo,since}'::text[] as change, json_agg(id::text) as ids from ${undoChanges}
    where ${isWanted} and ${HAS_ROWS}
    group by 1`);
  const partitions = await tx.rows<AsidePartition>(sql`
    select id, origin -> 'table' as origin, to_json(array(
      select attname from pg_attribute
      where attrelid = to_regclass('retention.aside_' || id) and attnum > 0 and not attisdropped)) as columns
    from ${asideTables} where ${isWanted} and to_regclass('retention.aside_' || id) is not null order by id`);

  const copies: Copies[] = [];
  for (const { change, ids } of layouts)
    copies.push(savedCopies(change, ids, await tableNow(catalog, change)));
  for (const each of partitions) {
    const { origin, columns } = each;
    copies.push(
      asideCopies(each, await tableNow(catalog, { schema: origin.schema, table: origin.name, columns })),
    );
  }
  return copies;
}

/** A from list and a where for each layout in which there are whole rows of the table. */
export const inWholeCopies = (table: Table, condition: SQL, copies: Copies[]): SQL[] =>
  copies
    .filter((each) => !each.written && each.table && overlaps(each.table, table))
    .map((each) => each.matching(table, condition));

/** The columns that they have and their table no longer does. */
export const lostColumns = ({ table, columns }: Copies): string[] =>
  columns.filter((each) => !table?.columns.some((known) => known.name === each));

/** They have a column that the table lacks, and lack one that it has. */
export const isRenamed = (copies: Copies): boolean =>
  lostColumns(copies).length > copies.dropped.length &&
  (copies.table?.columns ?? []).some((each) => !each.generated && !copies.columns.includes(each.name));

/**
 * The rows of `from` as rows of `as`, after the columns that `address` them. A column that they lack is null, or else
 * generated again. PostgreSQL casts only those that a query reads.
 */
function asRowsOf(
  as: Table,
  origin: Table | undefined,
  address: SQL,
  from: SQL,
  storedValue: (column: Column) => SQL | undefined,
): SQL {
  const lacking = as.columns.filter((each) => each.generated && !storedValue(each));
  const values = as.columns
    .filter((each) => !lacking.includes(each))
    .map((each) => sql`${cast(storedValue(each) ?? sql`null`, each.type)} as ${name(each.name)}`);
  const generated = lacking.map((each) => sql`${fragment(each.default ?? "null")} as ${name(each.name)}`);
  return sql`(select ${list([sql`*`, ...generated])} from (
    select ${address}, ${constant(origin?.oid ?? null, "oid")} as tableoid, ${list(values)} from ${from}) as _stored) as ${name(as.name)}`;
}

const amongValues = (from: SQL, stored: SQL[], values: SQL): SQL =>
  sql`${from}, unnest(array[${list(stored)}]::text[]) as _stored (_text) where (lower(_stored._text) in (${values})) is true`;

interface AsidePartition {
  id: number;
  origin: { schema: string; name: string };
  columns: string[];
}

function asideCopies({ id, origin, columns }: AsidePartition, table?: Table): Copies {
  const aside = asideTable({ id });
  const matching = (as: Table, condition: SQL): SQL =>
    sql`${asRowsOf(as, table, sql`ctid as "_aside.ctid"`, aside, (each) => (columns.includes(each.name) ? name(each.name) : undefined))} where ${condition}`;
  return {
    ...origin,
    table,
    columns,
    dropped: [],
    matching,
    having: (some, values) =>
      amongValues(
        sql`${aside} as _aside`,
        some.map((each) => sql`${column("_aside", each)}::text`),
        values,
      ),
    async remove(tx, as, condition) {
      // First, as a restore takes it.
      await tx.rows(sql`select from ${asideTables} where id = ${id} for update`);
      const rows = await tx.affect(
        sql`delete from ${aside} where ctid = any(array(select "_aside.ctid" from ${matching(as, condition)}))`,
      );
      if (rows > 0)
        await tx.affect(sql`update ${asideTables} set rows = greatest(rows - ${rows}, 0) where id = ${id}`);
      return rows;
    },
    overwrite(tx, as, { condition, values }) {
      const found = values.map(([, value], index) => sql`${value} as ${name(`_value_${index}`)}`);
      const writes = values.map(
        ([each], index) => sql`${name(each.name)} = ${cast(column("_found", `_value_${index}`), each.type)}`,
      );
      return tx.affect(sql`with _found as materialized (select "_aside.ctid", ${list(found)} from ${matching(as, condition)})
        update ${aside} set ${list(writes)} from _found where ctid = "_aside.ctid"`);
    },
  };
}

function savedCopies(change: Change, changeIds: string[], table?: Table): Copies {
  const { kind } = change;
  const found = table ? columnsNow(table, change) : [];
  // Another column may have been given the name of one that is lost.
  const columns = change.columns.map(
    (saved, index) =>
      found[index]?.name ?? (table?.columns.some((each) => each.name === saved) ? `${saved} (lost)` : saved),
  );
  const written = columns.filter((_, index) => change.written?.includes(change.columns[index] ?? "") ?? true);
  const image = name(kind === "insert" ? "after" : "before");
  const placeOf = (each: Pick<Column, "name">): number => columns.indexOf(each.name) + 1;
  const rowsIn = (saved: SQL, ids: string[]): SQL =>
    sql`(select * from ${saved} where change_id = any(${texts(ids)}::bigint[]) offset 0) as _saved`;

  // `offset 0` keeps each cast from meeting another table's values. The records have no statistics and no index, so
  // the condition is hidden from the planner, which then hashes the marks and reads each row once.
  function matchingIn(saved: SQL, ids: string[], as: Table, condition: SQL): SQL {
    const address = sql`change_id as "_saved.change", position as "_saved.position"`;
    const storedValue = (each: Column) =>
      placeOf(each) > 0 ? sql`${image}[${integer(placeOf(each))}]` : undefined;
    return sql`${asRowsOf(as, table, address, rowsIn(saved, ids), storedValue)} where (${condition}) is true`;
  }

  /** Unpacks the records that have such rows, and runs `statement` on those, which it finds as `_found`. */
  async function alter(
    tx: Transaction,
    as: Table,
    condition: SQL,
    values: SQL[],
    statement: SQL,
  ): Promise<number> {
    const records = await tx.rows<{ id: string; run: string }>(sql`
      select id::text, run_id as run from ${undoChanges}
      where id = any(array(select distinct "_saved.change" from ${matchingIn(SAVED_ROWS, changeIds, as, condition)})) order by run_id`);
    if (records.length === 0) return 0;
    // A restore that has read the rows must have put them back, where the second look finds them.
    for (const run of new Set(records.map((each) => each.run))) await takeLock(tx, "restore", run);
    const ids = records.map(({ id }) => id);
    await unpack(tx, ids.map(Number));
    return tx.affect(sql`with _found (_change, _position, _values) as materialized (
        select "_saved.change", "_saved.position", array[${list(values)}]::text[]
        from ${matchingIn(sql`${undoRows}`, ids, as, condition)})
      ${statement} where change_id = _change and position = _position`);
  }

  return {
    schema: change.schema,
    name: change.table,
    table,
    columns,
    dropped: table && isNumberedLike(table, change) ? columns.filter((_, index) => !found[index]) : [],
    written: kind === "delete" ? undefined : written,
    matching: (as, condition) => matchingIn(SAVED_ROWS, changeIds, as, condition),
    having: (some, values) =>
      amongValues(
        rowsIn(SAVED_ROWS, changeIds),
        some.map((each) => sql`${image}[${integer(placeOf({ name: each }))}]`),
        values,
      ),
    remove: (tx, as, condition) => alter(tx, as, condition, [], sql`delete from ${undoRows} using _found`),
    overwrite(tx, as, { condition, values, isInRow }) {
      const writes = (kind === "update" && isInRow ? [image, name("after")] : [image]).flatMap((side) =>
        values.map(
          ([each], index) => sql`${side}[${integer(placeOf(each))}] = _values[${integer(index + 1)}]`,
        ),
      );
      const newTexts = values.map(([, value]) => sql`(${value})::text`);
      return alter(tx, as, condition, newTexts, sql`update ${undoRows} set ${list(writes)} from _found`);
    },
  };
}
