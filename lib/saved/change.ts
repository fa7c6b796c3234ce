import type { SQL } from "drizzle-orm";
import type { Column, Table } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { refersTo } from "../rule/family/links.ts";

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
  /** A foreign key made this update, and may take it back by itself when its cause is restored. */
  follows?: boolean;
  /** The set-aside partition that these rows were moved out of, and which a restore attaches for them. */
  aside?: number;
  /** Of rows that wait for an archive: the type of each column, and the day on which they were deleted. */
  archive?: { types: string[]; day: string };
}

/** A change, and a query for its rows: `_key` of the policy's row that caused each, `_before` and `_after`. */
export interface Recording {
  change: Change;
  rows: SQL;
}

/** Opens an undo record for each. Returns the `with` items that fill them. A restore takes the last first. */
export type Undo = (tx: Transaction, recordings: Recording[]) => Promise<SQL[]>;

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
