import type { SQL } from "drizzle-orm";
import type { Transaction } from "./client/database.ts";

/**
 * What one statement did to one table, as an undo record states it. The record's rows hold the text of
 * `columns`, in this order, before and after. Stored, so it only ever gains members.
 */
export interface Change {
  kind: "delete" | "update" | "insert";
  schema: string;
  table: string;
  columns: string[];
  /** The table's oid and the columns' numbers, by which a restore follows a rename. */
  source?: { oid: string; numbers: number[] };
  /** The oids of the tables whose foreign keys referred to it. */
  referrers?: string[];
  /** The generated columns that it leaves out, in case a migration makes ordinary columns of them. */
  generated?: Generated[];
  /** The links from these rows that have no foreign key. */
  belongsTo?: {
    schema: string;
    table: string;
    childColumns: string[];
    parentColumns: string[];
    where?: string;
  }[];
  /** Of an update: the columns it wrote. The others identify the row. */
  written?: string[];
  /** These are the policy's own rows, without which their descendants are not restored. */
  root?: boolean;
  /** A foreign key made this update, and may take it back by itself when its cause is restored. */
  follows?: boolean;
  /** The set-aside partition that these rows were moved out of, and which a restore attaches for them. */
  aside?: number;
  /** Of such rows: the last record that had been made when the partition was set aside, which gives their place in time. */
  since?: number;
  /** Columns that a migration took from that partition while it was aside. Without them, the rows are not restored. */
  lost?: string[];
  /** Of rows that wait for an archive: the type of each column, and the day on which they were deleted. */
  archive?: { types: string[]; day: string };
}

export interface Generated {
  name: string;
  number: number;
  type: string;
  expression: string;
  /** The columns that the expression reads, with the types and collations that they had. */
  reads: { name: string; type: string; collation: string | null }[];
}

/** A change, and a query for its rows: `_key` of the policy's row that caused each, `_before` and `_after`. */
export interface Recording {
  change: Change;
  rows: SQL;
}

/** Opens an undo record for each. Returns the `with` items that fill them. A restore takes the last first. */
export type Undo = (tx: Transaction, recordings: Recording[]) => Promise<SQL[]>;
