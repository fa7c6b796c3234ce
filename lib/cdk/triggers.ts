import { Duration, Stack, TimeZone } from "aws-cdk-lib";
import { type IEventBus, Schedule as Rate, Rule, RuleTargetInput } from "aws-cdk-lib/aws-events";
import { LambdaFunction } from "aws-cdk-lib/aws-events-targets";
import { type IRole, Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import type { IFunction } from "aws-cdk-lib/aws-lambda";
import * as scheduler from "aws-cdk-lib/aws-scheduler";
import { LambdaInvoke } from "aws-cdk-lib/aws-scheduler-targets";
import type { IQueue } from "aws-cdk-lib/aws-sqs";
import type { Construct } from "constructs";
import { START_DETAIL_TYPE } from "../aws/environment.ts";
import { MONITOR_INTERVAL_MINUTES } from "../aws/metrics.ts";
import type { ProducerRequest } from "../aws/protocol.ts";
import type { Rate as PolicyRate } from "../aws/rates.ts";
import { acknowledge } from "./acknowledge.ts";
import { toSchedulerCron } from "./cron.ts";
import { grantQueueKey } from "./encryption.ts";
import type { RetentionProps } from "./props.ts";

/** The hour was chosen to be quiet. Much later, an alarm is better than a run. */
export const LATEST_START = Duration.hours(1);

interface Target {
  producer: IFunction;
  /** Gets the requests that could not be delivered. */
  deadLetterQueue: IQueue;
}

export function createSchedules(
  scope: Construct,
  rates: PolicyRate[],
  { schedule: mode = "on", scheduleRole, encryptionKey }: RetentionProps,
  { producer, deadLetterQueue }: Target,
): scheduler.Schedule[] {
  const role = scheduleRole ?? newScheduleRole(scope);
  grantQueueKey(role, encryptionKey);

  return rates.map(({ id, schedule: { cron, timezone } }) => {
    const command: ProducerRequest = {
      ...(rates.length > 1 && { rate: id }),
      command: "scheduled",
      scheduledTime: scheduler.ContextAttribute.scheduledTime,
      dryRun: mode === "dry-run",
    };
    return new scheduler.Schedule(scope, `Schedule${id}`, {
      description: "Starts pg-retention's runs",
      enabled: mode !== "off",
      schedule: scheduler.ScheduleExpression.expression(toSchedulerCron(cron), zoneOf(timezone)),
      target: new LambdaInvoke(producer, {
        role,
        input: scheduler.ScheduleTargetInput.fromObject(command),
        deadLetterQueue,
        maxEventAge: LATEST_START,
      }),
    });
  });
}

function newScheduleRole(scope: Construct): IRole {
  const role = new Role(scope, "ScheduleRole", {
    assumedBy: new ServicePrincipal("scheduler.amazonaws.com", {
      conditions: { StringEquals: { "aws:SourceAccount": Stack.of(scope).account } },
    }),
  });
  acknowledge(role, { IAM5: "The CDK lets a schedule invoke every version of its one function." });
  return role;
}

/** Scheduler minds a name's case. The CDK's list comes first, since Node.js would answer with Asia/Calcutta. */
function zoneOf(timeZone: string): TimeZone {
  const listed: TimeZone[] = Object.values(TimeZone).filter((member) => member instanceof TimeZone);
  return (
    listed.find(({ timezoneName }) => timezoneName.toLowerCase() === timeZone.toLowerCase()) ??
    TimeZone.of(new Intl.DateTimeFormat("en", { timeZone }).resolvedOptions().timeZone)
  );
}

export function startRunsFrom(
  scope: Construct,
  eventBus: IEventBus,
  deploymentName: string,
  { producer, deadLetterQueue }: Target,
): Rule {
  return new Rule(scope, "StartRun", {
    description: "Starts a pg-retention run that an application asks for",
    eventBus,
    eventPattern: { detailType: [START_DETAIL_TYPE], detail: { deployment: [deploymentName] } },
    targets: [new LambdaFunction(producer, { deadLetterQueue })],
  });
}

/** A rule and not a schedule, so that what watches the runs does not fail with what starts them. */
export function createMonitor(scope: Construct, stats: IFunction): Rule {
  return new Rule(scope, "Monitor", {
    description: "Publishes pg-retention's health for its alarms",
    schedule: Rate.rate(Duration.minutes(MONITOR_INTERVAL_MINUTES)),
    targets: [new LambdaFunction(stats, { event: RuleTargetInput.fromObject({ command: "monitor" }) })],
  });
}
