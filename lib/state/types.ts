import type { PgRemoteDatabase } from "drizzle-orm/pg-proxy";
import type { Group } from "../postgres/groups.ts";

/** An open transaction. */
export type Store = PgRemoteDatabase;

/** Names one policy's part in a run. */
export interface RunPolicyId {
  runId: string;
  policy: string;
}

export type RunPolicyStatus =
  "running" | "done" | "behind" | "held" | "paused" | "disabled" | "failed" | "refused";

/** `lifted`: the run was started without the guard. `approved`: an operator has released its holds. */
export type GuardMode = "enforced" | "lifted" | "approved";

/** The rest of what is known of a policy's part in a run. Stored, so it only ever gains members. */
export interface RunDetails {
  guard?: GuardMode;
  /** What the run's group or tenant stood for when it began. */
  scope?: string | null;
  warnings?: string[];
  /** Sums that batches add to, by name. */
  counts?: Record<string, number>;
}

/**
 * `new` is not sent yet. `stopped` met the deadline of a run in one process. `paused` and `held` gave way
 * to a pause or the guard. `replaced` was split under a policy that has changed, or been approved, since.
 */
export type JobStatus = "new" | "queued" | "done" | "failed" | "stopped" | "paused" | "held" | "replaced";

/** The rows of a job. Stored, so its shapes only ever gain members. */
export type Slice =
  /** Without `to`, up to the table's end. */
  | { kind: "pages"; from: number; to?: number }
  | { kind: "oldest-first"; after?: string[] }
  | { kind: "groups"; groups: Group[] }
  /** Each key is a JSON array of its columns as text. `leftovers` are those that the other jobs left. */
  | { kind: "keys"; keys: string[]; leftovers?: true };
