export const NAMESPACE = "PgRetention";

/** Every metric has the dimension `service`, the deployment's name. These have no other. */
export const METRICS = {
  /** The schedule reached the producer, whether or not there was anything to do. */
  ScheduledRuns: "Count",
  /** Deliveries of a job. */
  JobAttempts: "Count",
  FailedAttempts: "Count",
  JobsSucceeded: "Count",
  /** Jobs whose last attempt failed, and that SQS will move to the dead-letter queue. */
  JobsDead: "Count",
  /** Collections and faces. */
  ResourcesDeleted: "Count",
  /** Collections and faces that were not there at a job's first attempt. */
  ResourcesGone: "Count",

  // Read from the database at intervals, so that they hold between runs and count the library's too.
  CleanupErrorRate: "Percent",
  PoliciesHeld: "Count",
  PoliciesBehind: "Count",
  PoliciesOverdue: "Count",
  /** Resources, archived rows and erasures that no run will take up, and rows whose hand-offs are not answered. */
  StrandedWork: "Count",
  /** The age of the oldest request for an erasure that is still open. */
  OldestErasureRequest: "Seconds",
} as const;

/** These have the dimension `policy` as well. */
export const POLICY_METRICS = {
  Rows: "Count",
  JobDuration: "Milliseconds",
  Retries: "Count",
  Errors: "Count",
  Backlog: "Count",
  /** Where there are several schedules, each counts here under a name of its own. */
  ScheduledRuns: "Count",
} as const;

export type MetricName = keyof typeof METRICS;
export type PolicyMetricName = keyof typeof POLICY_METRICS;

export const MONITOR_INTERVAL_MINUTES = 15;
