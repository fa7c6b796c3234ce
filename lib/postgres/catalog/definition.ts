import { type SQL, sql } from "drizzle-orm";
import type { Transaction } from "../client/database.ts";

/*
 * A statement is planned for tables as they were defined when the catalog was read. A migration needs a lock that conflicts
 * with a write's, so a definition that is unchanged after the write stays unchanged until the commit.
 */

export interface Defined {
  oid: string;
  /** The oids of its partitions or inheritance children, at any depth. */
  descendants: string[];
  /** A digest that changes with its name, columns, keys in either direction, triggers, rules and descendants. */
  definition: string;
}

/**
 * `members` is an array of the oids of the table and its descendants. A foreign key is a trigger on both of its tables, and
 * every change to a row of the catalog gives it a new `xmin`. A vacuum or a new index changes none of these rows.
 */
export const definitionOf = (table: SQL, members: SQL): SQL => sql`(
  select md5(string_agg(version, ' ' order by version)) from (
    select relnamespace::regnamespace || '.' || relname from pg_class where oid = ${table}
    union all select xmin::text from pg_attribute
      where attrelid = any(array(select oid from pg_class where oid = any(${members}) and not relispartition) || ${table})
    union all select xmin::text from pg_constraint where conrelid = ${table}
    union all select xmin::text from pg_trigger where tgrelid = any(${members})
    union all select xmin::text from pg_rewrite where ev_class = ${table}
    union all select xmin::text from pg_inherits where inhparent = any(${members})
    union all select xmin::text from pg_inherits where inhrelid = ${table}
  ) as versions (version))`;

/** One of the tables has been altered or dropped since it was read. */
export async function haveChanged(tx: Transaction, tables: Defined[]): Promise<boolean> {
  const planned = tables.map(({ oid, descendants, definition }) => ({
    own: oid,
    members: [oid, ...descendants],
    definition,
  }));
  const changed = await tx.rows(sql`
    select from json_to_recordset(${JSON.stringify(planned)}::json) as _planned (own oid, members oid[], definition text)
    where definition is distinct from ${definitionOf(sql`_planned.own`, sql`_planned.members`)}`);
  return changed.length > 0;
}
