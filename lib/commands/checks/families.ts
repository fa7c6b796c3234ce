import { sql } from "drizzle-orm";
import { resourceNamesOf } from "../../actions/index.ts";
import { formatNumber } from "../../core/words.ts";
import { lookupsOf } from "../../policy/lookups.ts";
import type { PolicyFile } from "../../policy/types.ts";
import { namesIn } from "../../policy/values/fragment.ts";
import { type Catalog, displayName, overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { texts } from "../../postgres/sql.ts";
import { tableNamed } from "../../rule/binder.ts";
import { deletes } from "../../rule/family/links.ts";
import { gradualLinks } from "../../rule/family/parts.ts";
import { isOutsideStep, isRanked, linksOf, pathOfDelete, type Rule, wholeRule } from "../../rule/rule.ts";
import type { Warning } from "./warning.ts";

/** Tables of the family whose rows name things that only another policy deletes. */
export async function orphanedResources(catalog: Catalog, file: PolicyFile, rule: Rule): Promise<Warning[]> {
  const family = linksOf(rule)
    .filter(deletes)
    .map(({ child }) => child);
  const covered = rule.steps
    .filter(isOutsideStep)
    .flatMap(({ below, join }) => below?.table ?? join?.table ?? []);
  const warnings: Warning[] = [];
  for (const { name, table: own, actions } of family.length > 0 ? file.policies : []) {
    for (const action of actions.filter((each) => resourceNamesOf(each).length > 0)) {
      const table = await tableNamed(catalog, action.related?.table ?? own);
      const isIn = (tables: Table[]): boolean => tables.some((each) => table && overlaps(each, table));
      if (!table || name === rule.policy.name || !isIn(family) || isIn(covered)) continue;
      warnings.push({
        path: pathOfDelete(rule),
        message:
          `this deletes rows of "${displayName(table)}", but only policy "${name}" deletes what they name, which would be orphaned. ` +
          `Put its ${action.kind} under tables.${displayName(table)}.resources.`,
        alike: {
          subject: displayName(table),
          summary:
            'tables lose rows here whose resources only other policies delete. Give each its resources, under "tables"',
        },
      });
    }
  }
  return warnings;
}

/** Under `gradually`, our own deletes could change the rule's answer half-way. */
export function readsOwnFamily(rule: Rule): Warning[] {
  const { where, age, expire, keep } = rule.policy;
  const times = [...(age ?? []), ...(expire.at ?? [])].flatMap((each) => ("sql" in each ? [each.sql] : []));
  const written = [
    where ?? "",
    ...times,
    ...keep.map((each) => (each.kind === "where" ? each.where : "")),
    ...lookupsOf(rule.policy).map(({ lookup }) => lookup.query),
  ];
  const names = new Set(written.flatMap(namesIn));
  const read = gradualLinks(wholeRule(rule))
    .map(({ child }) => child)
    .filter((table) => names.has(table.name) || (overlaps(table, rule.table) && isRanked(rule)));
  return [...new Set(read)].map((table) => ({
    path: pathOfDelete(rule),
    message: `the rule reads "${displayName(table)}", which gradually deletes from first. If that changes its answer, the row is left partly deleted.`,
  }));
}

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
