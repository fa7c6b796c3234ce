import type { Column, Table } from "./catalog.ts";

/**
 * What one statement did to one table, as an undo record states it. The record's rows hold the text of
 * `columns`, in this order, before and after. Stored, so it only ever gains members.
 */
export interface Change {
  kind: "delete" | "update" | "insert";
  schema: string;
  table: string;
  columns: string[];
  /** Of an update: the columns it wrote. The others identify the row. */
  written?: string[];
  /** These are the policy's own rows, without which their descendants are not restored. */
  root?: boolean;
}

export function changeTo(table: Table, kind: Change["kind"], columns: Column[]): Change {
  return { kind, schema: table.schema, table: table.name, columns: columns.map(({ name }) => name) };
}

export const storedColumns = (table: Table): Column[] => table.columns.filter(({ generated }) => !generated);

/** What an update's record holds: the columns written, and enough to find the row again. */
export function updateOf(table: Table, written: string[]): { change: Change; columns: Column[] } {
  const wanted = [...table.key, ...written];
  const columns =
    table.key.length > 0 ? table.columns.filter(({ name }) => wanted.includes(name)) : storedColumns(table);
  return { change: { ...changeTo(table, "update", columns), written }, columns };
}
