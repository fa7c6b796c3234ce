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
import { ERASURE_ALIAS, ON_DEMAND_ALIAS, POLICY_FILE, START_DETAIL_TYPE } from "../aws/environment.ts";
import { ratesOf } from "../aws/rates.ts";
import { refused } from "../core/errors.ts";
import { acknowledge } from "./acknowledge.ts";
import { createAlarms } from "./alarms.ts";
import { callsIn } from "./calls.ts";
import { createDashboard } from "./dashboard.ts";
import { DatabaseLink } from "./database.ts";
import { admitServices, grantQueueKey } from "./encryption.ts";
import { Handler, type HandlerProps } from "./handler.ts";
import { createMigration } from "./migration.ts";
import { consumerPermissions, grant, listingPermissions } from "./permissions.ts";
import { readPolicies } from "./policies.ts";
import { checkProps, type RetentionProps } from "./props.ts";
import { createQueues } from "./queues.ts";
import { createAlarmTopic } from "./topic.ts";
import { createMonitor, createSchedules, LATEST_START, startRunsFrom } from "./triggers.ts";

const CONSUMER_TIMEOUT = Duration.minutes(5);

/** For `dlq redrive`, and for the redrive of SQS itself. */
const REDRIVE_ACTIONS = [
  "sqs:ListDeadLetterSourceQueues",
  "sqs:StartMessageMoveTask",
  "sqs:ListMessageMoveTasks",
  "sqs:CancelMessageMoveTask",
];

/** Runs a policy file on AWS: schedule, producer, queue, consumer, and the alarms that watch them. */
export class Retention extends Construct implements IConnectable {
  /** The `service` dimension of its metrics, and the `deployment` that an event names. */
  readonly deploymentName: string;
  /** Takes every command. Its name is what `--function` wants. */
  readonly producer: lambda.Function;
  /** The producer for applications: it starts runs, and can neither approve nor resume. */
  readonly onDemand: lambda.Alias;
  /** The producer for applications that ask for erasures. Absent where no policy has `onRequest`. */
  readonly erasure?: lambda.Alias;
  readonly consumer: lambda.Function;
  readonly stats: lambda.Function;
  /** The admin endpoint. Callers need its `grantInvokeUrl`. */
  readonly statsUrl: lambda.FunctionUrl;
  readonly queue: IQueue;
  readonly deadLetterQueue: IQueue;
  /** Requests for a run that were never delivered, or that failed every retry. */
  readonly failedRequestQueue: IQueue;
  /** The file's own schedule, or the first where no policy follows that. */
  readonly schedule: Schedule;
  /** One for each rate at which policies run. */
  readonly schedules: Schedule[];
  readonly alarmTopic: ITopic;
  readonly alarms: Alarm[];
  readonly dashboard: Dashboard;
  /** The functions' security groups. */
  readonly connections: Connections;
  readonly #eventBus: IEventBus | undefined;

  constructor(scope: Construct, id: string, props: RetentionProps) {
    super(scope, id);
    checkProps(this.node.path, props);
    const { variables, concurrency = 4, onDemandConcurrency, eventBus, encryptionKey } = props;
    const file = readPolicies(props);
    const calls = callsIn(this, file, props);

    const deploymentName = Names.uniqueResourceName(this, {
      maxLength: 128,
      separator: "-",
      allowedSpecialCharacters: "-",
    });
    const database = new DatabaseLink(this, "Database", props);
    const consumerTimeout = props.functions?.consumer?.timeout ?? CONSUMER_TIMEOUT;
    const { queue, deadLetterQueue, failedRequestQueue } = createQueues(this, consumerTimeout, props);
    if (encryptionKey) admitServices(this, encryptionKey, { events: eventBus !== undefined });
    const withPolicies = {
      deploymentName,
      database,
      platform: props,
      variables,
      handlerArns: calls.setting,
      files: { [POLICY_FILE]: JSON.stringify(file.written) },
    };

    // Lambda is invoked asynchronously, so the schedule's own retries and dead letters cover delivery only.
    const onFailure = new SqsDestination(failedRequestQueue);
    const createProducer = (name: string, options: Partial<HandlerProps>): Handler =>
      new Handler(this, name, {
        ...withPolicies,
        bundle: "producer",
        timeout: Duration.minutes(15),
        environment: { QUEUE_URL: queue.queueUrl, DEAD_LETTER_QUEUE_URL: deadLetterQueue.queueUrl },
        onFailure,
        ...options,
      });
    const listing = listingPermissions(file);
    const producerHandler = createProducer("Producer", {
      description: "pg-retention: opens runs and queues their jobs",
      maxEventAge: LATEST_START,
      storeSecret: file.policies.some(({ orphans }) => orphans?.endpoint) ? props.storeSecret : undefined,
    });
    grant(producerHandler, "Listings", listing);
    const producer = producerHandler.function;
    // A bound on the one producer would let a flood of requests shut out the schedule, and `pause`.
    const onDemandProducer =
      onDemandConcurrency === undefined
        ? undefined
        : createProducer("OnDemandProducer", {
            description: "pg-retention: opens the runs that applications ask for",
            reservedConcurrentExecutions: onDemandConcurrency,
          }).function;
    const producers = onDemandProducer ? [producer, onDemandProducer] : [producer];

    const consumerHandler = new Handler(this, "Consumer", {
      ...withPolicies,
      storeSecret: props.storeSecret,
      bundle: "consumer",
      description: "pg-retention: does the jobs",
      timeout: consumerTimeout,
      environment: { QUEUE_URL: queue.queueUrl },
      // Lambda would cut a chain of continuations at 16. The engine has a limit of its own.
      recursiveLoop: lambda.RecursiveLoop.ALLOW,
    });
    const consumer = consumerHandler.function;
    for (const sender of [...producers, consumer]) queue.grantSendMessages(sender);
    queue.grantConsumeMessages(consumer);
    grant(consumerHandler, "Deletes", consumerPermissions(file));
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

    const { schema, check } = createMigration(this, withPolicies, props);
    schema.node.addDependency(database, ...(props.database.server ? [props.database.server] : []));
    for (const handler of [...producers, consumer, stats]) {
      handler.node.addDependency(schema, check);
      handler.addEnvironment("DEPLOYED_AT", schema.getAttString("DeployedAt"));
    }
    // The consumers are updated first, so that no old one is sent a new producer's jobs.
    for (const each of producers) each.node.addDependency(consumer);
    if (encryptionKey) {
      const reason = "The CDK grants the use of a queue's key in these words.";
      acknowledge(this, {
        "IAM5[Action::kms:GenerateDataKey*]": reason,
        "IAM5[Action::kms:ReEncrypt*]": reason,
      });
    }

    this.deploymentName = deploymentName;
    this.connections = database.connections;
    this.queue = queue;
    this.deadLetterQueue = deadLetterQueue;
    this.failedRequestQueue = failedRequestQueue;
    this.producer = producer;
    this.consumer = consumer;
    this.stats = stats;
    this.statsUrl = stats.addFunctionUrl({ authType: lambda.FunctionUrlAuthType.AWS_IAM });
    const rates = ratesOf(file).toSorted((a, b) => a.id.localeCompare(b.id));
    this.schedules = createSchedules(this, rates, props, { producer, deadLetterQueue: failedRequestQueue });
    this.schedule = this.schedules[0] as Schedule;

    // On $LATEST, because a published version would keep the address of a database that has been replaced.
    const requested = onDemandProducer ?? producer;
    const version = requested.latestVersion;
    this.onDemand = new lambda.Alias(this, "OnDemand", { aliasName: ON_DEMAND_ALIAS, version, onFailure });
    // Lambda refuses to write two of a function's settings for asynchronous events at once.
    this.onDemand.node.addDependency(requested.node.findChild("EventInvokeConfig"));
    if (file.policies.some(({ onRequest }) => onRequest)) {
      this.erasure = new lambda.Alias(this, "Erasure", { aliasName: ERASURE_ALIAS, version, onFailure });
      this.erasure.node.addDependency(this.onDemand);
    }
    this.#eventBus = eventBus;
    if (eventBus) {
      startRunsFrom(this, eventBus, deploymentName, {
        producer: this.onDemand,
        deadLetterQueue: failedRequestQueue,
      });
    }

    this.alarmTopic = props.alarmTopic ?? createAlarmTopic(this);
    this.alarms = createAlarms(
      this,
      { ...this, onDemandProducer },
      { ...props, topic: this.alarmTopic, rates },
    );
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

  /** Lets an application ask for erasures, by invoking `erasure`, and nothing else. */
  grantRequestErasure(grantee: IGrantable): Grant {
    if (!this.erasure) throw refused(`${this.node.path}: grantRequestErasure needs a policy with onRequest.`);
    return this.erasure.grantInvoke(grantee);
  }

  /** Lets an operator use every command that takes `--function`, the admin endpoint, and the runbook's queues. */
  grantOperate(grantee: IGrantable): Grant {
    const resourceArns = [this.producer.functionArn];
    grantQueueKey(grantee, this.queue.encryptionMasterKey);
    return Grant.addToPrincipal({ grantee, actions: ["lambda:InvokeFunction"], resourceArns })
      .combine(this.statsUrl.grantInvokeUrl(grantee))
      .combine(this.deadLetterQueue.grantConsumeMessages(grantee))
      .combine(this.deadLetterQueue.grant(grantee, ...REDRIVE_ACTIONS))
      .combine(this.failedRequestQueue.grantConsumeMessages(grantee))
      .combine(this.queue.grant(grantee, "sqs:SendMessage", "sqs:GetQueueAttributes", "sqs:GetQueueUrl"));
  }
}
