import { sql } from "drizzle-orm";
import { formatNumber } from "../core/words.ts";
import type { Warning } from "../policy/types.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { texts } from "../postgres/sql.ts";
import { deletes } from "../rule/family/links.ts";
import { gradualLinks } from "../rule/family/parts.ts";
import { linksOf, pathOfDelete, type Rule, wholeRule } from "../rule/rule.ts";

/** About as many rows as a second deletes. */
const SLOW_FAMILY = 200_000;

export const isSlowWhole = (rule: Rule, rows: number): boolean =>
  rows >= SLOW_FAMILY && gradualLinks(wholeRule(rule)).length === 0;

export const suggestGradually = (whose: string, rows: number): string =>
  `${whose} ${formatNumber(rows)} rows, which go in one transaction of seconds. To take it apart in short ones, add gradually: true to the delete.`;

/** By the planner's statistics: each table's average for one row of the policy's, or its commonest parent's share. */
export async function largeFamilies(tx: Transaction, rule: Rule): Promise<Warning[]> {
  const links = linksOf(rule).filter(deletes);
  if (links.length === 0) return [];
  const columns = links.map(({ causes, pairs }) =>
    causes.includes(0) && pairs.length === 1 ? (pairs[0]?.theirs ?? null) : null,
  );
  const [found] = await tx.rows<{ rows: number | null }>(sql`
    select sum(rows)::bigint as rows from (
      select max(c.reltuples * greatest(1 / greatest(root.reltuples, 1), most_common_freqs[1])) as rows
      from unnest(${texts(links.map(({ child }) => child.oid))}::oid[], ${texts(columns)}) as links (oid, name)
      join pg_class c using (oid) join pg_namespace n on n.oid = c.relnamespace
      join pg_class root on root.oid = ${rule.table.oid}::text::oid and root.reltuples >= 0
      left join pg_stats on (schemaname, tablename, attname) = (nspname, c.relname, links.name)
      group by c.oid) as tables`);
  const rows = Number((found?.rows ?? 0).toPrecision(2));
  return isSlowWhole(rule, rows)
    ? [{ path: pathOfDelete(rule), message: suggestGradually("a row's family can have about", rows) }]
    : [];
}
