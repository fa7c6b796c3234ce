import type { TableRows } from "../core/results.ts";
import type { TableName } from "../postgres/catalog/catalog.ts";
import { displayName } from "../postgres/catalog/catalog.ts";

/* The names under which a run counts what it did to other tables. The guard's budget for a table has the same name. */

/** Stored, so they never change. */
const PREFIXES = { deleted: "table ", updated: "updated ", inserted: "inserted " };

export type TableEffect = keyof typeof PREFIXES;

export const TABLE_EFFECTS = Object.keys(PREFIXES) as TableEffect[];

export const tableCount = (effect: TableEffect, table: TableName): string =>
  PREFIXES[effect] + displayName(table);

export const tableCountedAs = (count: string, effect: TableEffect = "deleted"): string | undefined =>
  count.startsWith(PREFIXES[effect]) ? count.slice(PREFIXES[effect].length) : undefined;

/** The tables with most rows come first. */
export const rowsByTable = (effect: TableEffect, counts: Record<string, number> = {}): TableRows[] =>
  Object.entries(counts)
    .flatMap(([count, rows]) => {
      const table = tableCountedAs(count, effect);
      return table && rows > 0 ? [{ table, rows }] : [];
    })
    .sort((a, b) => b.rows - a.rows);
