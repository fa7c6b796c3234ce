import type { Column, Table } from "../postgres/catalog/catalog.ts";
import type { Change } from "../postgres/change.ts";
import { refersTo } from "../rule/family/links.ts";

export function changeTo(table: Table, kind: Change["kind"], columns: Column[]): Change {
  return { kind, schema: table.schema, table: table.name, columns: columns.map(({ name }) => name) };
}

/** An archive also needs what a restore can work out again: generated columns, and each value as it is printed. */
export const deletedColumns = (table: Table, isArchived: boolean): Column[] =>
  isArchived
    ? table.columns.map((each) => ({ ...each, asOutput: ["bpchar", "inet"].includes(each.baseType) }))
    : storedColumns(table);

export const storedColumns = (table: Table): Column[] => table.columns.filter(({ generated }) => !generated);

/** What an update's record holds: the columns written, and enough to find the row and its children again. */
export function updateOf(table: Table, written: string[]): { change: Change; columns: Column[] } {
  const referred = table.referencedBy
    .filter((key) => refersTo(key, written))
    .flatMap((key) => key.parentColumns);
  const wanted = [...table.key, ...written, ...referred];
  const columns =
    table.key.length > 0 ? table.columns.filter(({ name }) => wanted.includes(name)) : storedColumns(table);
  return { change: { ...changeTo(table, "update", columns), written }, columns };
}
