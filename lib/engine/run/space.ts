import { sum } from "../../core/lists.ts";
import { deletedTables, type Rule, removesRows } from "../../rule/rule.ts";
import { tableCount } from "../../state/counts.ts";
import type { RunPolicy } from "../../state/runs.ts";

const OWN_ROWS = "rows";

/** Under the names by which the run counts them. Noted before the delete, which spoils the statistics. */
export const rowSizesOf = (rule: Rule): Record<string, number> =>
  Object.fromEntries([
    ...(removesRows(rule) ? [[OWN_ROWS, rule.table.rowBytes ?? 0]] : []),
    ...deletedTables(rule).map((table) => [tableCount("deleted", table), table.rowBytes ?? 0]),
  ]);

/** An estimate of what the deleted rows took up, as far as the run has counted them. A partition's space goes back to the disk. */
export function reusableBytesOf({ rows, details: { counts, rowSizes = {} } }: RunPolicy): number | undefined {
  const deleted = Object.entries({ ...counts, [OWN_ROWS]: rows - (counts?.dropped ?? 0) });
  return sum(deleted.map(([name, count]) => count * (rowSizes[name] ?? 0))) || undefined;
}
