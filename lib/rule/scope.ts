import { sql } from "drizzle-orm";
import type { Policy } from "../policy/types.ts";
import { overlaps } from "../postgres/catalog/catalog.ts";
import { all, cast, fragment, text } from "../postgres/sql.ts";
import { restricts } from "./family/links.ts";
import { groupColumns, type Scope } from "./groups.ts";
import { linksOf, type RowKeep, type Rule, relatedJoin } from "./rule.ts";

/** What a scope's values stand for under a policy. A run goes on under a changed policy only if this holds. */
export function meaningOf({ group, tenant }: Scope, policy: Policy): string | null {
  if (group === undefined && tenant === undefined) return null;
  return JSON.stringify([policy.table, policy.groupBy, tenant === undefined ? null : policy.tenant]);
}

/** The rule for a scoped run. Where its actions reach other rows of its table, those out of scope count as kept. */
export function confine(rule: Rule, { group, tenant }: Scope): Rule {
  if (group === undefined && tenant === undefined) return rule;
  const [[column], [value]] = [rule.groupBy, groupColumns(rule)];
  const inScope = all([
    group === undefined ? undefined : column ? sql`${value} = ${cast(text(group), column.type)}` : sql`false`,
    tenant === undefined ? undefined : sql`${fragment(rule.policy.tenant ?? "null")} = ${tenant}`,
  ]);
  const reached = [
    ...linksOf(rule)
      .filter((link) => !restricts(link))
      .map(({ child }) => child),
    ...rule.steps.map((step) => relatedJoin(step)?.table),
  ];
  if (!reached.some((table) => table && overlaps(table, rule.table))) return { ...rule, inScope };
  const strangers: RowKeep = { kind: "where", condition: sql`((${inScope}) is not true)` };
  const keeps = [
    ...rule.graph.keeps,
    { table: rule.table, rule: strangers, words: "outside this run's group or tenant" },
  ];
  return { ...rule, inScope, keep: [...rule.keep, strangers], graph: { ...rule.graph, keeps } };
}

export const isScoped = ({ group, tenant }: Scope): boolean => group !== undefined || tenant !== undefined;
