import type { PgRemoteDatabase } from "drizzle-orm/pg-proxy";
import type { OrphanCounts, PolicyStatus } from "../core/results.ts";
import type { Change } from "../postgres/change.ts";

/** An open transaction. */
export type Store = PgRemoteDatabase;

/** Names one policy's part in a run. */
export interface RunPolicyId {
  runId: string;
  policy: string;
}

export type RunPolicyStatus = "running" | PolicyStatus;

/** `lifted`: the run was started without the guard. `approved`: an operator has released its holds. */
export type GuardMode = "enforced" | "lifted" | "approved";

/** The rest of what is known of a policy's part in a run. Stored, so it only ever gains members. */
export interface RunDetails {
  guard?: GuardMode;
  /** What the run's group or tenant stood for when it began. */
  scope?: string | null;
  /** The policy's table, as the file has it. */
  table?: string;
  /** The policy that has left the file, and whose pause binds this one. */
  pausedAs?: string;
  /** The share of any other table that the guard lets it delete. */
  shareOfOthers?: number | null;
  /** The budgets whose holds an operator has released. */
  approved?: string[];
  warnings?: string[];
  /** Of the deployment that made its jobs. */
  deployedAt?: string;
  /** The last look for rows that the jobs left: its number, the rows done by then, and whether it saw them all. */
  leftovers?: { round: number; rows: number; complete: boolean } | null;
  /** Sums that batches add to, by name. */
  counts?: Record<string, number>;
  orphans?: OrphanCounts;
  ignoresWindow?: boolean;
  /** When a queued run's time is up, in epoch milliseconds. */
  until?: number | null;
  /** Why it last stood still, since when in epoch milliseconds, and the rows done by then. */
  waiting?: { reason: string; since: number; rows: number };
  /** The rows done when it was last vacuumed for, and what came of that. */
  vacuum?: { rows: number; tables: string[]; warnings: string[] };
  /** The bytes of an average row, in each table that it deletes from. */
  rowSizes?: Record<string, number>;
}

/**
 * `new` is not sent yet. `stopped` met the deadline of a run in one process. `paused` and `held` gave way
 * to a pause or the guard. `replaced` was split under a policy that has changed, or been approved, since.
 * `waiting` gave way to `pace.waitWhile`, and is stored as `queued`.
 */
export type JobStatus =
  "new" | "queued" | "done" | "failed" | "stopped" | "paused" | "held" | "replaced" | "waiting";

/** What a job is to do. Each kind of job adds its own members. They are stored, so their shapes only ever gain members. */
export interface Slice {
  kind: string;
}

/**
 * What is `spared` is due `again` if its survivor has gone by the time the row goes. `unnamed`: no row of the family
 * named it when its turn came.
 */
export type ResourceState = "due" | "spared" | "again" | "unnamed" | "done";

/** Where a partition that is set aside came from. Stored, so it only ever gains members. */
export interface PartitionOrigin {
  schema: string;
  name: string;
  /** The policy's table. */
  table: { schema: string; name: string };
  /** The same, or one of its partitions, to which it was attached with `bound`. */
  parent: { schema: string; name: string };
  bound: string;
  /** What its bounds and its ancestors' say of a row. */
  condition?: string;
  /** Its table's columns and key at the time. */
  change?: Change;
  key?: string[];
  /** Its own foreign keys and checks, which it has lost. */
  keys: { name: string; definition: string }[];
  /** The old names of its indexes, by their number. */
  indexes: string[];
  /** How to build each of those again. Absent where it has kept them. */
  dropped?: IndexDefinition[];
  /** The statements that make its own triggers again. */
  triggers?: string[];
  /** Where the archive goes on emptying it. */
  nextPage?: number;
}

export interface IndexDefinition {
  /** A constraint's definition, or else an index's from `USING` on. */
  definition: string;
  kind: "constraint" | "unique index" | "index";
  /** It is no part of an index of the parent. */
  isOwn: boolean;
}
