import { sql } from "drizzle-orm";
import type { RowPlan } from "../../core/results.ts";
import type { Table } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { all, text } from "../../postgres/sql.ts";
import { isAbout, SAVED_ROWS } from "../../saved/records.ts";
import { hasTable, schemaExists } from "../../state/migrate.ts";
import { undoChanges, undoRows } from "../../state/schema.ts";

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
