/** The alarms whose threshold can be changed, each with its default. Rates are in percent. */
export const THRESHOLDS = {
  DeadJobs: 0,
  JobErrorRate: 5,
  JobSuccessRate: 90,
  CleanupErrorRate: 5,
  ProducerFailures: 0,
  FailedRequests: 0,
  ConsumerCrashes: 0,
  /** In seconds. */
  OldJobs: 4 * 3600,
  /** One alone may be left from a run that died between its call and its commit. */
  ResourcesGone: 1,
  PolicyHeld: 0,
  PolicyBehind: 0,
  /** In seconds. */
  ErasureOverdue: 7 * 86_400,
};

/** `JobSuccessRate` fires below its threshold, and the others above theirs. */
export type AlarmThresholds = Readonly<Partial<typeof THRESHOLDS>>;
