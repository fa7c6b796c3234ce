import { Duration } from "aws-cdk-lib";
import {
  AlarmStatusWidget,
  Dashboard,
  GraphWidget,
  type IAlarm,
  type IMetric,
  SearchExpression,
} from "aws-cdk-lib/aws-cloudwatch";
import type { IQueue } from "aws-cdk-lib/aws-sqs";
import type { Construct } from "constructs";
import type { PolicyMetricName } from "../aws/metrics.ts";
import { NAMESPACE } from "../aws/metrics.ts";
import { metricsOf, type Watched } from "./metrics.ts";

/** A dashboard takes 2,500 metrics, and a search counts as one. */
const MOST_LINES = 100;

export function createDashboard(
  scope: Construct,
  watched: Watched,
  policies: string[],
  alarms: IAlarm[],
): Dashboard {
  const { metric, policyMetric } = metricsOf(watched);
  const graph = (title: string, ...left: IMetric[]) =>
    new GraphWidget({ title, left, width: 8, period: Duration.hours(1), leftYAxis: { min: 0 } });
  const byPolicy = (title: string, name: PolicyMetricName, statistic = "Sum") =>
    policies.length <= MOST_LINES
      ? graph(title, ...policies.map((policy) => policyMetric(name, policy, { statistic })))
      : graph(
          title,
          new SearchExpression({
            expression: `SEARCH('{${NAMESPACE},policy,service} service="${watched.deploymentName}" MetricName="${name}"', '${statistic}', 3600)`,
            period: Duration.hours(1),
          }),
        );
  const depth = (label: string, queue: IQueue) => queue.metricApproximateNumberOfMessagesVisible({ label });

  return new Dashboard(scope, "Dashboard", {
    defaultInterval: Duration.days(7),
    widgets: [
      [new AlarmStatusWidget({ title: "Alarms", alarms, width: 24, height: 4 })],
      [
        byPolicy("Rows", "Rows"),
        byPolicy("Backlog", "Backlog", "Maximum"),
        byPolicy("Job duration", "JobDuration", "Average"),
      ],
      [
        byPolicy("Retries", "Retries"),
        byPolicy("Errors", "Errors"),
        graph("Cleanups failed in 24 hours", metric("CleanupErrorRate", { statistic: "Maximum" })),
      ],
      [
        graph("Jobs", metric("JobAttempts"), metric("JobsSucceeded"), metric("JobsDead")),
        graph("Queue depth", depth("Jobs", watched.queue)),
        graph(
          "Dead letters",
          depth("Jobs", watched.deadLetterQueue),
          depth("Requests", watched.failedRequestQueue),
        ),
      ],
    ],
  });
}
