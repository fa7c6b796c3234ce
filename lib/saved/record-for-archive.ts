import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { Change, Undo } from "../postgres/change.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { list, qualified } from "../postgres/sql.ts";
import type { RunPolicyId } from "../state/types.ts";
import { undoFor } from "./records.ts";

/** Keeps what a policy's batches delete until it is in a file. */
export function archiveFor(id: RunPolicyId): Undo {
  return async (tx, recordings) => {
    const deletions = recordings.filter(({ change }) => change.kind === "delete");
    const layouts = await layoutsOf(
      tx,
      deletions.map(({ change }) => change),
    );
    const described = deletions.map(({ change, rows }, index) => {
      const { types = [], day = "" } = layouts[index] ?? {};
      return { change: { ...change, root: undefined, archive: { types, day } }, rows: requireUtf8(rows) };
    });
    return undoFor(id, null)(tx, described);
  };
}

/** An SQL_ASCII database takes any bytes. A row that no file could hold must fail now, while it is still in its table. */
const requireUtf8 = (rows: SQL): SQL => sql`select * from (${rows}) as _rows
  where case when getdatabaseencoding() = 'SQL_ASCII' then convert_to(_before::text, 'UTF8') is not null else true end`;

interface Layout {
  types: string[];
  day: string;
}

/** The tables as they are now, and will be until the transaction ends. */
export async function layoutsOf(tx: Transaction, changes: Change[]): Promise<Layout[]> {
  const tables = changes.map(({ schema, table }) => sql`only ${qualified({ schema, name: table })}`);
  const locking = tx.affect(sql`lock table ${list(tables)} in access share mode`);
  const reading = tx.rows<Layout>(sql`
    with recursive columns as (
      select n, attnum, attname, atttypid as type
      from json_array_elements(${JSON.stringify(changes)}::text::json) with ordinality as each (change, n)
      join pg_attribute on attrelid = format('%I.%I', change ->> 'schema', change ->> 'table')::regclass
      where attnum > 0 and not attisdropped
      union all
      select n, attnum, attname, typbasetype from columns join pg_type on oid = type where typtype = 'd'
    )
    select (now() at time zone 'UTC')::date::text as day,
      json_agg(case when typnamespace = 'pg_catalog'::regnamespace then typname else 'text' end order by attnum) as types
    from columns join pg_type on oid = type where typtype <> 'd'
    group by n order by n`);
  return (await Promise.all([locking, reading]))[1];
}
