import type { Problem } from "../../core/errors.ts";

/* The library's types lead here, so nothing here may lead to drizzle's. */

export const STATUSES = ["covered", "family", "exempt", "undecided"] as const;

/** The first of `STATUSES` that is true of a table. `family`: its rows go only with another table's. */
export type CoverageStatus = (typeof STATUSES)[number];

export interface CoverageReport {
  database: string;
  /** ISO 8601. */
  asOf: string;
  /** Largest first. Partitions and inheritance children count toward their parent. */
  tables: TableCoverage[];
  /** The enabled policies with `onRequest`, which cover nothing. `table` is as the file has it. */
  onRequest: CoveringPolicy[];
  /** The policies and exemptions that do not fit the database, and so count for nothing. */
  problems: Problem[];
}

export interface TableCoverage {
  /** With its schema. */
  table: string;
  status: CoverageStatus;
  /** With its indexes. */
  bytes: number;
  /** PostgreSQL's estimate. Null before the table is first analysed. */
  rows: number | null;
  /** Those that act on its rows in their own right, or delete them with another table's. */
  policies: CoveringPolicy[];
  /** Those that name it, and decide nothing about it. */
  otherPolicies: { name: string; because: Shortfall }[];
  /** Why it needs no policy. */
  exempt?: string;
  /** Its rules in `tables`, which bind every policy. */
  keep: { rule: string; reason?: string }[];
  /** What is deleted outside the database with each of its rows, in words. */
  resources: string[];
}

export interface CoveringPolicy {
  name: string;
  /** The policy in one plain sentence. */
  rule: string;
  description?: string;
  owner?: string;
  /** How long its changes can be undone, and so how long a copy of the rows is kept. */
  undo?: string;
  /** The policy's own table. */
  table: string;
  /** Where that is another table: those whose rows these hang on, nearest to the policy's first. */
  goesWith?: string[];
}

/**
 * `one-part`: it acts on a single partition or inheritance child. `related-only`: it starts from this table, and acts
 * only on others. `changes-only`: it writes to these rows on another table's account, and deletes none.
 */
export type Shortfall = "disabled" | "on-request" | "refused" | "one-part" | "related-only" | "changes-only";
