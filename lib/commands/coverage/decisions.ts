import { groupBy } from "../../core/lists.ts";
import type { Table } from "../../postgres/catalog/catalog.ts";
import { deletes } from "../../rule/family/links.ts";
import { isDatabaseStep, linksOf, type Rule } from "../../rule/rule.ts";
import type { Shortfall } from "./report.ts";

/** What one policy does about one table. With a `shortfall`, it decides nothing about that table. */
export interface Decision {
  table: Table;
  /** The tables that its rows go with, unless it is the policy's own. */
  parents?: Table[];
  shortfall?: Shortfall;
}

/** One for each table that the rule deletes from or names. */
export function decisionsOf(rule: Rule): Decision[] {
  const steps = rule.steps
    .filter(isDatabaseStep)
    .filter(({ role, action }) => role !== "accompany" && action.if !== false);
  if (steps.length === 0) return [{ table: rule.table, shortfall: "disabled" }];

  const links = linksOf({ steps }).filter(({ child }) => child !== rule.table);
  const deleted = [...groupBy(links.filter(deletes), ({ child }) => child.oid).values()].flatMap((into) => {
    const [table] = into.map(({ child }) => child);
    const parents = [...new Set(into.map(({ from }) => from))].filter((parent) => parent !== table);
    return table ? [{ table, parents }] : [];
  });
  const written = new Set(links.filter(({ effect }) => effect === "write").map(({ child }) => child));
  for (const { table } of deleted) written.delete(table);
  const actsOnOwn = steps.some(
    ({ action, family }) => !action.related || family?.links[0]?.child === rule.table,
  );
  return [
    { table: rule.table, shortfall: actsOnOwn ? undefined : "related-only" },
    ...deleted,
    ...[...written].map((table): Decision => ({ table, shortfall: "changes-only" })),
  ];
}
