import { sql } from "drizzle-orm";
import { PolicyError } from "../../core/errors.ts";
import type { RowPlan } from "../../core/results.ts";
import type { PolicyFile } from "../../policy/types.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { countRows, hasKeyIn, isAt, rowSetByKey } from "../../postgres/rows.ts";
import { aliased, any, integer, unionAll } from "../../postgres/sql.ts";
import { bindPolicy } from "../../rule/bind.ts";
import { keysFrom } from "../../rule/family/graph.ts";
import { childOf, deletes } from "../../rule/family/links.ts";
import { reachOnce, viaAny } from "../../rule/family/reach.ts";
import { matching, pairsOf } from "../../rule/pairs.ts";
import type { Rule } from "../../rule/rule.ts";
import { linksOf } from "../../rule/rule.ts";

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

/** By each link's number: the rows that it deletes, and that also refer to a row of the policy's table other than the person's. */
export async function countShared(tx: Transaction, rule: Rule, key: string): Promise<Record<string, number>> {
  const { table, graph } = rule;
  const links = linksOf(rule).filter(deletes);
  const counts = links.flatMap((link) => {
    const others = keysFrom(graph, link.child)
      .filter(({ parent }) => parent === table.oid)
      .map(
        (each) =>
          sql`exists (select from ${aliased(table, "_other")} where ${matching(pairsOf(each), "_child", "_other")} and not ${hasKeyIn(table, [key], "_other")})`,
      );
    return others.length > 0
      ? sql`select ${integer(link.number)} as link, count(*) as rows from _reach join ${childOf(link)} on ${viaAny("_reach", [link.number])} and ${isAt("_child", "_reach")} where ${any(others)}`
      : [];
  });
  if (counts.length === 0) return {};
  const found = await tx.rows<{ link: number; rows: number }>(
    sql`with recursive ${reachOnce(links, rowSetByKey(table, [{ key }]))} ${unionAll(counts)}`,
  );
  return Object.fromEntries(found.map(({ link, rows }) => [link, rows]));
}
