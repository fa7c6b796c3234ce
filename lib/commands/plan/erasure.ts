import { sql } from "drizzle-orm";
import { PolicyError } from "../../core/errors.ts";
import type { RowPlan } from "../../core/results.ts";
import type { PolicyFile } from "../../policy/types.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { countRows } from "../../postgres/rows.ts";
import { aliased } from "../../postgres/sql.ts";
import { bindPolicy } from "../../rule/bind.ts";
import type { Rule } from "../../rule/rule.ts";

/** An erasure's rule, as it would be with a request for this row and no other. */
export async function asIfAsked(
  tx: Transaction,
  file: PolicyFile,
  { catalog, policy, graph }: Rule,
  key: string,
): Promise<Rule> {
  const { rule, problems } = await bindPolicy(tx, catalog.within(tx), file, policy, [key], graph);
  if (!rule) throw new PolicyError(problems);
  return rule;
}

export async function countRetained(tx: Transaction, { graph }: Rule): Promise<RowPlan["retained"]> {
  const retained: RowPlan["retained"] = [];
  for (const { table, rule, words } of graph.retained) {
    const rows = await countRows(tx, sql`${aliased(table)} where ${rule.condition}`);
    if (rows > 0) retained.push({ table: displayName(table), rows, reason: words });
  }
  return retained;
}
