/* What `history` returns. The library's types lead here, so nothing here may lead to drizzle's. */

export interface HistoryTotal {
  /** A day such as `2030-01-31`, or a month such as `2030-01`, in UTC. */
  period: string;
  policy: string;
  table: string;
  deleted: number;
  changed: number;
}

export interface HistoryEvent {
  /** ISO 8601. */
  at: string;
  kind: "approval" | "pause" | "resume" | "restore" | "rule";
  /** `*` stands for every policy. */
  policy: string;
  runId: string | null;
  /** A pause's reason, how a restore ended, or the new rule in words. */
  detail: string | null;
}

export interface HistoryReport {
  /** Both lists have the oldest first. */
  totals: HistoryTotal[];
  events: HistoryEvent[];
}
