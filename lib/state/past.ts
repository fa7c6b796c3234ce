/** Times here are ISO 8601. */
export interface PastRun {
  runId: string;
  startedAt: string;
  trigger: string;
  group: string | null;
  tenant: string | null;
}

export interface LoggedError {
  at: string;
  runId: string;
  message: string;
}

export interface Pause {
  since: string;
  reason: string | null;
}
