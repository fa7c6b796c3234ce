import { sql } from "drizzle-orm";
import type { Transaction } from "../client/database.ts";

interface TableSize {
  oid: string;
  bytes: number;
  /** By the statistics. Null until there are some. */
  rows: number | null;
  /** The role may use its schema. */
  usable: boolean;
}

/** Those of `tableSizes` that the role can name. */
export const largestTables = async (tx: Transaction): Promise<TableSize[]> =>
  (await tableSizes(tx)).filter(({ usable }) => usable);

/**
 * The application's tables, largest first: not an extension's, and not our own. Partitions and inheritance
 * children count toward their parent, and are not listed.
 */
export function tableSizes(tx: Transaction): Promise<TableSize[]> {
  return tx.rows(sql`
    with recursive family as (
      select c.oid as root, c.oid, has_schema_privilege(n.oid, 'usage') as usable
      from pg_class c
      join pg_namespace n on n.oid = c.relnamespace
      where c.relkind in ('r', 'p') and c.relpersistence <> 't'
        and n.nspname not in ('pg_catalog', 'information_schema', 'retention')
        and not exists (select from pg_inherits where inhrelid = c.oid)
        and not exists (
          select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'e')
      union select root, inhrelid, usable from family join pg_inherits on inhparent = family.oid
    )
    select root::text as oid, usable, coalesce(sum(pg_total_relation_size(oid)), 0) as bytes,
      sum(reltuples::bigint) filter (where relkind = 'r' and reltuples >= 0) as rows
    from family join pg_class using (oid)
    group by root, usable
    order by bytes desc, root::regclass::text`);
}
