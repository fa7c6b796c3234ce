import { Duration } from "aws-cdk-lib";
import type { IMetric } from "aws-cdk-lib/aws-cloudwatch";
import {
  Alarm,
  type AlarmProps,
  type CfnAlarm,
  ComparisonOperator,
  MathExpression,
  TreatMissingData,
} from "aws-cdk-lib/aws-cloudwatch";
import { SnsAction } from "aws-cdk-lib/aws-cloudwatch-actions";
import type { ITopic } from "aws-cdk-lib/aws-sns";
import { Construct } from "constructs";
import { type MetricName, MONITOR_INTERVAL_MINUTES } from "../aws/metrics.ts";
import type { Rate } from "../aws/rates.ts";
import { dimensionOf } from "../aws/rates.ts";
import { longestGapHours } from "./cron.ts";
import { metricsOf, type Watched } from "./metrics.ts";
import type { RetentionProps } from "./props.ts";
import { THRESHOLDS } from "./thresholds.ts";

/** By default an alarm fires on one period above its threshold, and silence is health. */
type Condition = Pick<AlarmProps, "metric"> & Partial<AlarmProps>;

const adviceFor = (limits: typeof THRESHOLDS) => ({
  DeadJobs:
    "Jobs failed every attempt. See why with `pg-retention dlq list`, fix the cause, then run `pg-retention dlq redrive`.",
  JobErrorRate: `Over ${limits.JobErrorRate}% of job attempts failed in 24 hours. Search the consumer's log for "job failed" and fix the commonest cause.`,
  JobSuccessRate:
    `Under ${limits.JobSuccessRate}% of jobs succeeded in 24 hours. ` +
    "Run `pg-retention pause`, read `pg-retention dlq list`, fix the cause, then resume and redrive.",
  CleanupErrorRate:
    `Over ${limits.CleanupErrorRate}% of cleanups failed in 24 hours, ` +
    "counting those of the library and the CLI. Run `pg-retention stats` to see whose, and `pg-retention status` for the last error.",
  ProducerFailures:
    'A run could not be started. Search the producer\'s log for "request failed", fix the cause, then run `pg-retention run`.',
  FailedRequests:
    "A request for a run was given up. Read it in the failed-request queue, start the run by hand, then delete the message.",
  ConsumerCrashes:
    "The consumer timed out or crashed. Read its log, and run `pg-retention check` to look for a missing index.",
  OldJobs:
    `A job has waited over ${Duration.seconds(limits.OldJobs).toHumanString()}. ` +
    "Check that the consumer's trigger is enabled and not throttled; raise `concurrency` if the database has room.",
  ResourcesGone:
    "For 24 hours every collection and face was already gone, as in a wrong region or account, and the rows that name them are being cleaned up. Run `pg-retention pause`, then check where they live.",
  PolicyHeld:
    "The guard is holding a policy, which changes nothing until approved. Read `pg-retention status` and `pg-retention plan`, then approve the run or fix the policy.",
  PolicyBehind:
    "A policy has stayed behind through its next run. Run `pg-retention status`; raise its pace.rowsPerRun or run it more often.",
  ErasureOverdue:
    `A request for an erasure has been open for over ${Duration.seconds(limits.ErasureOverdue).toHumanString()}. ` +
    "Read why with `pg-retention receipts --open`, fix the cause, then run `pg-retention erase` again.",
  StrandedWork:
    "Resources, archived rows or erasures wait for a policy that has left the file, or handed-off rows stay. Run `pg-retention status`, which says what to put back.",
  MonitorSilent:
    'No health figures for an hour, so other alarms are blind. Search the stats function\'s log for "stats failed", and check that the database is reachable.',
  MissedRun:
    "No run started when one was due. Check that the schedule is enabled and the producer not throttled, then run `pg-retention run`.",
});

type AlarmName = keyof ReturnType<typeof adviceFor>;

const { LESS_THAN_THRESHOLD, GREATER_THAN_THRESHOLD } = ComparisonOperator;
const hourly = { period: Duration.hours(1) };

/** Beyond a run's usual gap: an hour for a change of the clocks, and one for a late start. */
const SLACK_HOURS = 2;
/** CloudWatch's limits. */
const MAX_WINDOW_HOURS = 7 * 24;
const MAX_WARM_UP_MINUTES = 48 * 60;

export interface AlarmOptions
  extends Pick<RetentionProps, "schedule" | "alarmThresholds" | "alarmOkActions"> {
  topic: ITopic;
  rates: Rate[];
}

export function createAlarms(
  parent: Construct,
  watched: Watched,
  { topic, rates, schedule: mode = "on", alarmThresholds = {}, alarmOkActions }: AlarmOptions,
): Alarm[] {
  const scope = new Construct(parent, "Alarms");
  const { queue, deadLetterQueue, failedRequestQueue, producer, onDemandProducer, consumer } = watched;
  const { metric, policyMetric } = metricsOf(watched);
  const windowOf = ({ schedule }: Rate): number => longestGapHours(schedule.cron) + SLACK_HOURS;
  const windowHours = Math.max(...rates.map(windowOf));

  const given = Object.entries(alarmThresholds).filter(([, threshold]) => threshold !== undefined);
  const limits: typeof THRESHOLDS & Partial<Record<AlarmName, number>> = {
    ...THRESHOLDS,
    ...Object.fromEntries(given),
  };
  const advice = adviceFor(limits);

  const gauge = (name: MetricName) =>
    metric(name, { statistic: "Maximum", period: Duration.minutes(2 * MONITOR_INTERVAL_MINUTES) });

  // Without a period of its own, an expression gives its metrics one of five minutes.
  const overADay = (expression: string, a: MetricName, b: MetricName) =>
    new MathExpression({
      expression,
      usingMetrics: { a: metric(a), b: metric(b) },
      period: Duration.days(1),
    });

  // Where points are missing, CloudWatch looks further back for real ones, and so would fire late.
  const SAMPLES = { statistic: "SampleCount" };
  const silence = (a: IMetric, hours: number): Condition => ({
    metric: new MathExpression({
      expression: "FILL(a, 0)",
      usingMetrics: { a },
      ...hourly,
    }),
    comparisonOperator: LESS_THAN_THRESHOLD,
    threshold: 1,
    evaluationPeriods: hours,
    treatMissingData: TreatMissingData.BREACHING,
  });

  const conditions: Record<Exclude<AlarmName, "MissedRun">, Condition | undefined> = {
    // NumberOfMessagesSent would miss the messages that SQS moves itself.
    DeadJobs: { metric: deadLetterQueue.metricApproximateNumberOfMessagesVisible() },
    // Lambda's own Errors does not count the failures in a partial batch reply.
    JobErrorRate: { metric: overADay("IF(b > 0, 100 * a / b, 0)", "FailedAttempts", "JobAttempts") },
    JobSuccessRate: {
      metric: overADay("IF(a + b > 0, 100 * a / (a + b), 100)", "JobsSucceeded", "JobsDead"),
      comparisonOperator: LESS_THAN_THRESHOLD,
    },
    CleanupErrorRate: { metric: gauge("CleanupErrorRate") },
    ProducerFailures: {
      metric: onDemandProducer
        ? new MathExpression({
            expression: "a + b",
            usingMetrics: { a: producer.metricErrors(), b: onDemandProducer.metricErrors() },
          })
        : producer.metricErrors(),
    },
    FailedRequests: { metric: failedRequestQueue.metricApproximateNumberOfMessagesVisible() },
    ConsumerCrashes: { metric: consumer.metricErrors() },
    OldJobs: { metric: queue.metricApproximateAgeOfOldestMessage() },
    ResourcesGone: { metric: overADay("IF(b > 0, 0, a)", "ResourcesGone", "ResourcesDeleted") },
    PolicyHeld: { metric: gauge("PoliciesHeld") },
    PolicyBehind: {
      metric: metric("PoliciesBehind", { ...hourly, statistic: "Maximum" }),
      evaluationPeriods: Math.min(windowHours, MAX_WINDOW_HOURS),
    },
    ErasureOverdue: watched.erasure && { metric: gauge("OldestErasureRequest") },
    StrandedWork: { metric: gauge("StrandedWork") },
    MonitorSilent: silence(metric("PoliciesHeld", SAMPLES), 1),
  };

  function missedRun(rate: Rate): Condition | undefined {
    if (mode === "off") return undefined;
    const runs =
      rates.length > 1
        ? policyMetric("ScheduledRuns", dimensionOf(rate.id), SAMPLES)
        : metric("ScheduledRuns", SAMPLES);
    if (windowOf(rate) <= MAX_WINDOW_HOURS) return silence(runs, windowOf(rate));
    // No alarm can look back far enough, so the database tells; but a dry run leaves no trace there.
    return mode === "on" ? { metric: gauge("PoliciesOverdue") } : undefined;
  }

  const wanted = [
    ...Object.entries(conditions).map(([name, condition]) => ({
      name: name as AlarmName,
      id: name,
      condition,
      about: "",
    })),
    ...rates.map((rate) => ({
      name: "MissedRun" as const,
      id: `MissedRun${rate.id}`,
      condition: missedRun(rate),
      about: rates.length > 1 ? `This is the schedule "${rate.schedule.cron}". ` : "",
    })),
  ];
  return wanted.flatMap(({ name, id, condition, about }) => {
    if (!condition) return [];
    const { evaluationPeriods = 1 } = condition;
    const alarm = new Alarm(scope, id, {
      alarmDescription: `${advice[name]} ${about}See "${name}" in pg-retention's docs/runbook.md.`,
      comparisonOperator: GREATER_THAN_THRESHOLD,
      threshold: limits[name] ?? 0,
      treatMissingData: TreatMissingData.NOT_BREACHING,
      ...condition,
      evaluationPeriods,
    });
    alarm.addAlarmAction(new SnsAction(topic));
    if (alarmOkActions) alarm.addOkAction(new SnsAction(topic));
    if (condition.treatMissingData === TreatMissingData.BREACHING) warmUp(alarm, evaluationPeriods);
    return [alarm];
  });
}

/** An alarm on silence would otherwise fire as soon as it is deployed. */
function warmUp(alarm: Alarm, hours: number): void {
  (alarm.node.defaultChild as CfnAlarm).warmUpConfiguration = {
    warmUpPeriodDurationInMinutes: Math.min(60 * hours, MAX_WARM_UP_MINUTES),
  };
}
