import { sql } from "drizzle-orm";
import type { Blocker } from "../../core/results.ts";
import { displayName, overlaps, type Table, type TableName } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import type { GroupSet, Rule } from "../rule.ts";
import { obstaclesOf } from "./blockers.ts";

/** An obstacle as a user reads of it, with what would clear it. */
export async function blockerOf(
  tx: Transaction,
  groupSet: GroupSet,
  obstacle: number,
  rows: number,
): Promise<Blocker> {
  const { rule } = groupSet;
  const { table = rule.table, link, kept } = obstaclesOf(groupSet)[obstacle] ?? {};
  const blocker = {
    rows,
    table: displayName(table),
    ...(link && { key: link.key?.name }),
    ...(kept?.words && { kept: kept.words }),
  };
  if (!link || overlaps(table, link.from) || overlaps(table, rule.table)) return blocker;
  return { ...blocker, with: [blocker.table, ...(await restrictingBelow(tx, rule, table))] };
}

/** The tables that would block in their turn, were `table` deleted from. */
async function restrictingBelow(tx: Transaction, rule: Rule, table: Table): Promise<string[]> {
  const found = await tx.rows<TableName>(sql`
    with recursive below (oid, restricts) as (
      select ${table.oid}::text::oid, false
      union
      select conrelid, confdeltype <> 'c' from below join pg_constraint on confrelid = below.oid
      where contype = 'f' and conparentid = 0 and confdeltype in ('a', 'r', 'c')
        and conrelid not in (confrelid, ${rule.table.oid}::text::oid, ${table.oid}::text::oid)
    )
    select n.nspname as schema, c.relname as name, pg_table_is_visible(c.oid) as visible
    from below join pg_class c using (oid) join pg_namespace n on n.oid = c.relnamespace
    where restricts order by 1, 2`);
  return found.map(displayName);
}
