import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { columnsNamed } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { asTexts, termAsText } from "../../postgres/rows.ts";
import { list, name } from "../../postgres/sql.ts";
import { deletedTables } from "../../rule/rule.ts";
import { budgets, cleanupLog, jobs, partialResources, runPolicies, runs } from "../../state/schema.ts";
import { gone } from "./marks.ts";
import type { Tracing } from "./trails.ts";
import { personOf } from "./trails.ts";

/* Our own tables hold a few values of users' rows beside the saved ones: groups in the log, and lists of pending calls. */

const ERASED = "(erased)";

export function scrubState(tx: Transaction, tracing: Tracing): void {
  const { rule, marks } = tracing;

  // A number or a uuid would be the group of unrelated rows too, and says nothing about anybody.
  const columns = marks
    .columnsOf(rule.table)
    .filter((each) => !rule.table.key.includes(each.name) && /text|char/.test(each.baseType));
  if (columns.length > 0) {
    const values = sql`select lower(_value) from (${marks.rowsOf(personOf(tracing))}) as _person,
      unnest(array[${list(columns.map((each) => sql`${name(each.name)}::text`))}]) as _value where _value <> ''`;
    const isInJson = (json: SQL): SQL =>
      sql`exists (select from (${values}) as _values (_value) where strpos(lower(${json}), to_json(_value)::text) > 0)`;
    for (const table of [cleanupLog, runs]) {
      tx.later(
        sql`update ${table} set group_key = ${ERASED} where lower(group_key) in (${values}) or (group_key like '[%' and ${isInJson(sql`group_key`)})`,
      );
      tx.later(sql`update ${table} set tenant = ${ERASED} where lower(tenant) in (${values})`);
    }
    // A job that is still to be done keeps its groups.
    tx.later(sql`update ${jobs} set slice = '{"kind": "groups", "groups": []}', rest = null, label = ${ERASED}, error = null
      where slice ->> 'kind' = 'groups' and status in ('done', 'replaced', 'stopped') and ${isInJson(sql`slice::text`)}`);
    tx.later(sql`delete from ${budgets} where not held and group_values like '["%' and ${isInJson(sql`group_values`)}
      and run_id in (select run_id from ${runPolicies} where finished_at is not null and policy = ${budgets.policy})`);
  }

  // A handler's record holds its row's values, and waits under whichever large row it hangs on.
  for (const table of deletedTables(rule).filter(({ key }) => key.length > 0)) {
    const key = asTexts(
      columnsNamed(table, table.key).map((each) => termAsText({ value: name(each.name), type: each.type })),
    );
    tx.later(sql`delete from ${partialResources} where starts_with(name, '["[') and split_part(name, ', {', 1) in (
      select '[' || to_json(${key}::text)::text from (${marks.rowsOf(gone(table))}) as _gone)`);
  }
}
