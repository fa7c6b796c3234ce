import { sql } from "drizzle-orm";
import type { Transaction } from "../client/database.ts";

/**
 * The application's tables, largest first: not an extension's, and not our own. Partitions and inheritance
 * children count toward their parent, and are not listed.
 */
export function largestTables(tx: Transaction): Promise<{ oid: string; bytes: number }[]> {
  return tx.rows(sql`
    with recursive family as (
      select c.oid as root, c.oid
      from pg_class c
      join pg_namespace n on n.oid = c.relnamespace
      where c.relkind in ('r', 'p') and c.relpersistence <> 't'
        and n.nspname not in ('pg_catalog', 'information_schema', 'retention')
        and has_schema_privilege(n.oid, 'usage')
        and not exists (select from pg_inherits where inhrelid = c.oid)
        and not exists (
          select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'e')
      union select root, inhrelid from family join pg_inherits on inhparent = family.oid
    )
    select root::text as oid, coalesce(sum(pg_total_relation_size(oid)), 0) as bytes
    from family
    group by root
    order by bytes desc, root::regclass::text`);
}
