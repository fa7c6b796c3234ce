import { sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";
import type { Rule } from "../postgres/rule/rule.ts";
import { deletedTables } from "../postgres/rule/rule.ts";
import { texts } from "../postgres/sql.ts";
import type { Warning } from "./warning.ts";

/** The application's triggers and rules that fire on a table from which the policy deletes. */
export async function deleteTriggers(tx: Transaction, rule: Rule): Promise<Warning[]> {
  const tables = deletedTables(rule);
  if (tables.length === 0) return [];
  const oids = texts(tables.flatMap(({ oid, descendants }) => [oid, ...descendants]));

  // A partition's copy of its parent's trigger has the same name, and the parent is the older table.
  const found = await tx.rows<{ kind: string; name: string; table: string }>(sql`
    select distinct on (kind, name, coalesce(pg_partition_root(relation), relation))
      kind, name, relation::regclass::text as table
    from (
      select 'trigger', tgname, tgrelid from pg_trigger
      where not tgisinternal and tgenabled in ('O', 'A') and tgtype & 8 <> 0
      union all
      select 'rule', rulename, ev_class from pg_rewrite where ev_enabled in ('O', 'A') and ev_type = '4'
    ) as fired (kind, name, relation)
    where relation = any(${oids}::oid[])
    order by kind, name, coalesce(pg_partition_root(relation), relation), relation`);
  return found.map(({ kind, name, table: on }) => ({
    path: ["actions", rule.steps.length - 1],
    message: `${kind} "${name}" fires on a delete from ${on}. What it does is not shown by plan, nor undone by restore.`,
  }));
}
