import { type SQL, sql } from "drizzle-orm";
import type { RowPlan } from "../core/results.ts";
import type { Column, Table } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { all, cast, text, texts } from "../postgres/sql.ts";
import { hasTable, mayRead, schemaExists } from "../state/migrate.ts";
import { asideTables, undoChanges, undoRows } from "../state/schema.ts";
import { SAVED_ROWS } from "./records.ts";

/** The runs, of any policy, that deleted or changed the row and can still be undone. */
export async function runsThatTook(tx: Transaction, table: Table, key: string): Promise<RowPlan["takenBy"]> {
  if (!(await schemaExists(tx))) return [];
  // A plan migrates nothing, and the first release had only one table of saved rows.
  const saved = (await hasTable(tx, "undo_chunks")) ? SAVED_ROWS : sql`${undoRows} as saved`;
  const parts: string[] = JSON.parse(key);
  const hasKey = all(
    table.key.map(
      (name, index) => sql`before[array_position(columns, ${text(name)})] = ${text(parts[index] ?? null)}`,
    ),
  );
  return tx.rows(sql`
    with records as materialized (
      select id, run_id, policy, expires_at, change ->> 'kind' as kind,
        array(select jsonb_array_elements_text(change -> 'columns')) as columns
      from ${undoChanges}
      where expires_at > now() and change ->> 'kind' <> 'insert' and ${isAbout(table)})
    select run_id::text as "runId", policy, case when bool_or(kind = 'delete') then 'delete' else 'update' end as change,
      to_json(min(expires_at)) as "restorableUntil",
      case json_array_length(min(root)::json) when 1 then min(root)::json ->> 0 else min(root) end as key
    from records join ${saved} on change_id = records.id
    where change_id = any(array(select id from records)) and ${hasKey}
    group by run_id, policy order by max(records.id) desc`);
}

/** True of a record of the table, of one of its partitions or children, or of a table that it is a partition of. */
const isAbout = ({ oid, descendants }: Table): SQL => sql`(change ->> 'schema', change ->> 'table') in (
  select nspname, relname from pg_class c join pg_namespace n on n.oid = c.relnamespace
  where c.oid = any(${texts([oid, ...descendants])}::oid[]) or c.oid in (select pg_partition_ancestors(${oid}::text::oid)))`;

/**
 * A query for the `_value`s that a restore would write to the column, from records of the transaction `since` on. One
 * value stands for all that lie between the same two of the array `bounds`, so that the records are read just once.
 */
export const sampleSavedValues = (table: Table, column: Column, bounds: SQL, since: string): SQL => sql`
    with _changes as materialized (
      select id, array_position(array(select jsonb_array_elements_text(change -> 'columns')), ${text(column.name)}) as _place
      from ${undoChanges}
      where expires_at > now() and batch::xid8 >= ${since}::text::xid8 and ${isAbout(table)}
        and (change ->> 'kind' = 'delete' or jsonb_exists(change -> 'written', ${text(column.name)}))
        and not exists (select from ${asideTables} as _aside where _aside.id = (change ->> 'aside')::bigint)
    )
      select ${column.baseType === "uuid" ? sql`min(_value::text)::uuid` : sql`min(_value)`} as _value from _changes, lateral (select ${cast(sql`before[_place]`, column.type)} as _value from ${SAVED_ROWS} where change_id = id offset 0) as _saved
      group by width_bucket(_value, array(select distinct _bound from unnest(${bounds}) as _bound where _bound is not null order by 1))`;

/** False before the first run, and for a role that may only plan. */
export const maySearchSaved = (tx: Transaction): Promise<boolean> => mayRead(tx, "undo_chunks");
