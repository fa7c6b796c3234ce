import type { CoverageReport, CoveringPolicy, Shortfall } from "../../commands/coverage/report.ts";
import { groupBy } from "../../core/lists.ts";

export const SHORTFALLS: Record<Shortfall, string> = {
  disabled: "is disabled",
  "on-request": "acts only on request",
  refused: "does not fit the database",
  "one-part": "acts on only a part of it",
  "related-only": "acts only on other tables",
  "changes-only": "changes some rows, and deletes none",
};

/** Without `public`, unless the rest could be taken for a schema and a table. */
export const short = (name: string): string => name.replace(/^public\.(?=[^.]*$)/, "");

/** Each policy that decides something, once, as it is told of its own table where it is. */
export function policiesIn({ tables }: CoverageReport): CoveringPolicy[] {
  const every = tables.flatMap(({ policies }) => policies);
  const ownFirst = [...every.filter(({ goesWith }) => !goesWith), ...every];
  return [...groupBy(ownFirst, ({ name }) => name).values()].flatMap((same) => same.slice(0, 1));
}
