import type { OpenRequests } from "../core/receipts.ts";
import type {
  LoggedError,
  PastRun,
  Pause,
  PolicyReport,
  WaitingResources,
  WaitingRows,
} from "../core/results.ts";

/* What `status` and `stats` report. */

/** Why a policy needs a person's attention. The gravest come first. */
export const CONCERNS = [
  "failing",
  "stuck",
  "unerased",
  "held",
  "overdue",
  "behind",
  "blocked",
  "unanswered",
  "paused",
  "never-run",
] as const;

export type Concern = (typeof CONCERNS)[number];

/** One policy's part in a past run. */
export type PolicyRun = PastRun & PolicyReport;

export interface PolicyHealth {
  name: string;
  /** Empty when all is well. */
  concerns: Concern[];
  /** Switched off in the file, or by its lookup at the last run. */
  disabled: boolean;
  /** `policy` is given where it is the pause of a policy that has left the file. */
  pause?: Pause & { policy?: string };
  /** The last run over the whole table. A scoped run never takes its place. */
  lastRun?: PolicyRun;
  /** The first scheduled time after that run. */
  dueAt?: string;
  /** When that run last did anything, if it is unfinished. */
  activeAt?: string;
  /** The latest few scoped runs since then that are still held or failed. */
  scopedRuns: PolicyRun[];
  lastError?: LoggedError;
  /** Rows that have been handed off three times, and are still there. */
  unanswered?: number;
}

/** Deleted rows that are not in their archive yet. */
export interface Waiting extends WaitingRows {
  /** No run will write them, since the file has no enabled policy of that name with an archive. */
  stranded: boolean;
}

export interface StatusReport {
  healthy: boolean;
  /** The database's clock. Times are ISO 8601. */
  now: string;
  policies: PolicyHealth[];
  /** The pauses of policies that have left the file. */
  otherPauses: (Pause & { policy: string })[];
  /** Deleted rows that are not in their archive yet, by policy. Absent where there are none. */
  waitingForArchive?: Waiting[];
  /** Resources that wait for an undo to end. Absent where there are none. */
  waitingResources?: WaitingResources[];
  /** Erasures that are asked for and not met, for each policy that has any. */
  openRequests: OpenRequests[];
  /** The latest first. */
  runs: (PastRun & { policies: PolicyReport[] })[];
}

export interface Totals {
  rows: number;
  /** One for each group that a policy worked on in a run; without groups, one for each run. */
  cleanups: number;
  /** Cleanups with an error that no retry has made good. */
  failures: number;
  averageDurationMs: number;
  /** `failures` over `cleanups`, from 0 to 1. */
  errorRate: number;
}

export interface StatsReport {
  sinceSeconds: number;
  /** Where the period reaches further back than the log does: the days that these figures cover. `history` has the rest. */
  coversDays?: number;
  total: Totals;
  policies: (Totals & { name: string })[];
  /** Those with most failures first, then those with most rows. */
  tenants: (Totals & { name: string })[];
  /** How many tenants that list leaves out. */
  moreTenants: number;
}
