import { Duration, Names } from "aws-cdk-lib";
import type { Alarm, Dashboard } from "aws-cdk-lib/aws-cloudwatch";
import type { Connections, IConnectable } from "aws-cdk-lib/aws-ec2";
import type { IEventBus } from "aws-cdk-lib/aws-events";
import { Grant, type IGrantable } from "aws-cdk-lib/aws-iam";
import * as lambda from "aws-cdk-lib/aws-lambda";
import { SqsDestination } from "aws-cdk-lib/aws-lambda-destinations";
import type { Schedule } from "aws-cdk-lib/aws-scheduler";
import type { ITopic } from "aws-cdk-lib/aws-sns";
import type { IQueue } from "aws-cdk-lib/aws-sqs";
import { Construct } from "constructs";
import { ON_DEMAND_ALIAS, POLICY_FILE, START_DETAIL_TYPE } from "../aws/environment.ts";
import { createAlarms } from "./alarms.ts";
import { callsIn } from "./calls.ts";
import { createDashboard } from "./dashboard.ts";
import { DatabaseLink } from "./database.ts";
import { Handler } from "./handler.ts";
import { createMigration } from "./migration.ts";
import { grantDeletes } from "./permissions.ts";
import { readPolicies } from "./policies.ts";
import { checkProps, type RetentionProps } from "./props.ts";
import { createQueues } from "./queues.ts";
import { createAlarmTopic } from "./topic.ts";
import { createMonitor, createSchedule, startRunsFrom } from "./triggers.ts";

const CONSUMER_TIMEOUT = Duration.minutes(5);

/** Runs a policy file on AWS: schedule, producer, queue, consumer, and the alarms that watch them. */
export class Retention extends Construct implements IConnectable {
  /** The `service` dimension of its metrics, and the `deployment` that an event names. */
  readonly deploymentName: string;
  /** Takes every command. Its name is what `--function` wants. */
  readonly producer: lambda.Function;
  /** The producer for applications: it starts runs, and can neither approve nor resume. */
  readonly onDemand: lambda.Alias;
  readonly consumer: lambda.Function;
  readonly stats: lambda.Function;
  /** The admin endpoint. Callers need its `grantInvokeUrl`. */
  readonly statsUrl: lambda.FunctionUrl;
  readonly queue: IQueue;
  readonly deadLetterQueue: IQueue;
  /** Requests for a run that were never delivered, or that failed every retry. */
  readonly failedRequestQueue: IQueue;
  readonly schedule: Schedule;
  readonly alarmTopic: ITopic;
  readonly alarms: Alarm[];
  readonly dashboard: Dashboard;
  /** The functions' security groups. */
  readonly connections: Connections;
  readonly #eventBus: IEventBus | undefined;

  constructor(scope: Construct, id: string, props: RetentionProps) {
    super(scope, id);
    checkProps(this.node.path, props);
    const { variables, schedule: mode = "on", concurrency = 4, eventBus, logRetention } = props;
    const file = readPolicies(props);
    const calls = callsIn(this, file, props);

    const deploymentName = Names.uniqueResourceName(this, {
      maxLength: 128,
      separator: "-",
      allowedSpecialCharacters: "-",
    });
    const database = new DatabaseLink(this, "Database", props);
    const { queue, deadLetterQueue, failedRequestQueue } = createQueues(this, CONSUMER_TIMEOUT);
    const common = { deploymentName, database, logRetention };
    const withPolicies = {
      ...common,
      variables,
      handlerArns: calls.setting,
      files: { [POLICY_FILE]: JSON.stringify(file.written) },
    };

    // Lambda is invoked asynchronously, so the schedule's own retries and dead letters cover delivery only.
    const onFailure = new SqsDestination(failedRequestQueue);
    const producer = new Handler(this, "Producer", {
      ...withPolicies,
      bundle: "producer",
      description: "pg-retention: opens runs and queues their jobs",
      timeout: Duration.minutes(15),
      environment: { QUEUE_URL: queue.queueUrl, DEAD_LETTER_QUEUE_URL: deadLetterQueue.queueUrl },
      onFailure,
    }).function;
    queue.grantSendMessages(producer);

    const { function: consumer, role: consumerRole } = new Handler(this, "Consumer", {
      ...withPolicies,
      bundle: "consumer",
      description: "pg-retention: does the jobs",
      timeout: CONSUMER_TIMEOUT,
      environment: { QUEUE_URL: queue.queueUrl },
      // Lambda would cut a chain of continuations at 16. The engine has a limit of its own.
      recursiveLoop: lambda.RecursiveLoop.ALLOW,
    });
    queue.grantSendMessages(consumer);
    queue.grantConsumeMessages(consumer);
    grantDeletes(consumerRole, file);
    calls.grantTo(consumer);
    consumer.addEventSourceMapping("Jobs", {
      eventSourceArn: queue.queueArn,
      // Each job gets the whole timeout, and one that crashes uses up no other job's attempts.
      batchSize: 1,
      reportBatchItemFailures: true,
      // Reserved concurrency would not slow the poller: it would throttle good jobs into the dead-letter queue.
      maxConcurrency: concurrency,
    });

    const stats = new Handler(this, "Stats", {
      ...withPolicies,
      bundle: "stats",
      description: "pg-retention: the admin endpoint, and the health figures that alarms read",
      timeout: Duration.minutes(1),
    }).function;
    createMonitor(this, stats);

    const schema = createMigration(this, common, props.subscribersMigratedTo);
    schema.node.addDependency(database, ...(props.database.server ? [props.database.server] : []));
    for (const handler of [producer, consumer, stats]) handler.node.addDependency(schema);

    this.deploymentName = deploymentName;
    this.connections = database.connections;
    this.queue = queue;
    this.deadLetterQueue = deadLetterQueue;
    this.failedRequestQueue = failedRequestQueue;
    this.producer = producer;
    this.consumer = consumer;
    this.stats = stats;
    this.statsUrl = stats.addFunctionUrl({ authType: lambda.FunctionUrlAuthType.AWS_IAM });
    this.schedule = createSchedule(this, file.schedule, mode, {
      producer,
      deadLetterQueue: failedRequestQueue,
    });

    // On $LATEST, because a published version would keep the address of a database that has been replaced.
    const version = producer.latestVersion;
    this.onDemand = new lambda.Alias(this, "OnDemand", { aliasName: ON_DEMAND_ALIAS, version, onFailure });
    this.#eventBus = eventBus;
    if (eventBus) {
      startRunsFrom(this, eventBus, deploymentName, {
        producer: this.onDemand,
        deadLetterQueue: failedRequestQueue,
      });
    }

    this.alarmTopic = props.alarmTopic ?? createAlarmTopic(this);
    this.alarms = createAlarms(this, this, { topic: this.alarmTopic, cron: file.schedule.cron, mode });
    const names = file.policies.map(({ name }) => name);
    this.dashboard = createDashboard(this, this, names, this.alarms);
  }

  /** Lets an application start runs: by invoking `onDemand`, and by an event if there is an `eventBus`. */
  grantStartRun(grantee: IGrantable): Grant {
    const invoke = this.onDemand.grantInvoke(grantee);
    if (!this.#eventBus) return invoke;
    return invoke.combine(
      Grant.addToPrincipal({
        grantee,
        actions: ["events:PutEvents"],
        resourceArns: [this.#eventBus.eventBusArn],
        conditions: { "ForAllValues:StringEquals": { "events:detail-type": START_DETAIL_TYPE } },
      }),
    );
  }

  /** Lets an operator use every command that takes `--function`, `dlq` among them, and the admin endpoint. */
  grantOperate(grantee: IGrantable): Grant {
    const resourceArns = [this.producer.functionArn];
    return Grant.addToPrincipal({ grantee, actions: ["lambda:InvokeFunction"], resourceArns })
      .combine(this.statsUrl.grantInvokeUrl(grantee))
      .combine(this.deadLetterQueue.grantConsumeMessages(grantee))
      .combine(this.deadLetterQueue.grant(grantee, "sqs:ListDeadLetterSourceQueues"))
      .combine(this.queue.grantSendMessages(grantee));
  }
}
