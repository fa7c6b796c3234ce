import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "@jest/globals";
import { Duration, Stack } from "aws-cdk-lib";
import { Bucket } from "aws-cdk-lib/aws-s3";
import { Secret } from "aws-cdk-lib/aws-secretsmanager";
import { loadPolicyFile } from "../../lib/actions/index.ts";
import { checkedApp } from "../../lib/cdk/app.ts";
import { Retention } from "../../lib/cdk/index.ts";
import { createCertificates } from "../../local/certificates.ts";
import { built } from "../support/built.ts";
import { inspect, scratch, uncheckedApp } from "./template.ts";
import { addVariants, PHOTO_EVENTS, SECRET_ARN, secretIn } from "./variants.ts";

let url;
let aurora;
let proxied;
let shared;
let platform;
let assembly;
let ca;

beforeAll(async () => {
  await built("lambdas");
  ({ ca } = await createCertificates(scratch()));
  const app = checkedApp({ outdir: scratch() });
  const stacks = addVariants(app, ca);
  assembly = app.synth();
  [url, aurora, proxied, shared, platform] = Object.values(stacks).map((stack) => inspect(assembly, stack));
});

test("every variant passes cdk-nag and template validation", () => {
  const report = JSON.parse(readFileSync(join(assembly.directory, "validation-report.json"), "utf8"));
  expect(report.pluginReports.flatMap(({ violations }) => violations)).toEqual([]);
});

describe("wiring", () => {
  test("the schedule has the file's time and zone, and somewhere to fail", () => {
    expect(url.get("RetentionSchedule")).toMatchObject({
      State: "ENABLED",
      ScheduleExpression: "cron(0 3 * * ? *)",
      ScheduleExpressionTimezone: "Asia/Bangkok",
      Target: { Arn: "<RetentionProducerFunction>", DeadLetterConfig: { Arn: "<RetentionFailedRequests>" } },
    });
    for (const invoked of ["RetentionProducerFunction", "RetentionOnDemand"]) {
      const { DestinationConfig } = url.get(`${invoked}EventInvokeConfig`);
      expect(DestinationConfig.OnFailure.Destination).toBe("<RetentionFailedRequests>");
    }
  });

  test("a throttled producer starts no run over an hour late", () => {
    expect(url.get("RetentionProducerFunctionEventInvokeConfig").MaximumEventAgeInSeconds).toBe(3600);
  });

  test("the producer's two settings for asynchronous events are written one after the other", () => {
    expect(url.dependenciesOf("RetentionOnDemandEventInvokeConfig")).toContain(
      "RetentionProducerFunctionEventInvokeConfig",
    );
  });

  test("a zone reaches Scheduler by its proper name", () => {
    expect(platform.get("RetentionSchedule").ScheduleExpressionTimezone).toBe("Asia/Kolkata");
  });

  test("the consumer is updated before the producer", () => {
    expect(url.dependenciesOf("RetentionProducerFunction")).toContain("RetentionConsumerFunction");
  });

  test("the schedule can be off, or a dry run", () => {
    const input = (stack) => JSON.parse(stack.get("RetentionSchedule").Target.Input);
    const scheduled = { command: "scheduled", scheduledTime: "<aws.scheduler.scheduled-time>" };
    expect(input(url)).toEqual({ ...scheduled, dryRun: false });
    expect(input(proxied)).toEqual({ ...scheduled, dryRun: true });
    expect(url.get("SecondSchedule").State).toBe("DISABLED");
  });

  test("a job gets four attempts, and a dead one is kept for 14 days", () => {
    expect(url.get("RetentionJobs")).toMatchObject({
      RedrivePolicy: { deadLetterTargetArn: "<RetentionDeadLetters>", maxReceiveCount: 4 },
      VisibilityTimeout: 6 * url.get("RetentionConsumerFunction").Timeout,
    });
    expect(url.get("RetentionDeadLetters").MessageRetentionPeriod).toBe(14 * 86_400);
  });

  test("the consumer reports failed items, is bounded at its trigger and may continue itself", () => {
    expect(proxied.get("RetentionConsumerFunctionJobs")).toMatchObject({
      EventSourceArn: "<RetentionJobs>",
      FunctionResponseTypes: ["ReportBatchItemFailures"],
      ScalingConfig: { MaximumConcurrency: 8 },
    });
    expect(proxied.get("RetentionConsumerFunction").RecursiveLoop).toBe("Allow");
  });

  test("the policies travel with the code, whatever their size", () => {
    expect(JSON.parse(url.fileOf("Consumer", "retention.json"))).toEqual(
      loadPolicyFile(PHOTO_EVENTS).document,
    );
    expect(aurora.fileOf("Producer", "retention.json").length).toBeGreaterThan(4096);
    expect(JSON.stringify(aurora.environmentOf("Producer")).length).toBeLessThan(2048);
  });

  test("the migration waits for the network, and the functions wait for the migration", () => {
    expect(aurora.dependenciesOf("RetentionSchema")).toContain("RetentionDatabaseIngress0");
    for (const handler of ["Producer", "Consumer", "Stats"]) {
      expect(aurora.dependenciesOf(`Retention${handler}Function`)).toContain("RetentionSchema");
    }
    expect(aurora.get("RetentionSchema").Code).toContain(aurora.get("RetentionMigrateFunction").Code.S3Key);
  });

  test("the database is opened to a group of the construct's own, never to one that others share", () => {
    const clients = ["<RetentionDatabaseClients>", "<SecondDatabaseClients>"];
    const rules = (type) => shared.ofType(`AWS::EC2::SecurityGroup${type}`);
    expect(rules("Ingress").map((rule) => rule.SourceSecurityGroupId)).toEqual(clients);
    expect(rules("Egress").map((rule) => rule.GroupId)).toEqual(clients);
    expect(JSON.stringify(shared.get("RetentionDatabaseClients"))).not.toContain("0.0.0.0/0");
    expect(shared.get("RetentionConsumerFunction").VpcConfig.SecurityGroupIds).toEqual([
      clients[0],
      "<Group>",
    ]);
  });

  test("a secret that was imported by name is asked for by name", () => {
    const { DATABASE_SECRET_ARN } = shared.get("SecondStatsFunction").Environment.Variables;
    expect(DATABASE_SECRET_ARN).toBe("production/db-secret");
    expect(shared.grantsOf("SecondStatsRole")).toContainEqual(
      expect.stringMatching(/^secretsmanager:GetSecretValue arn:.*:secret:production\/db-secret-\?{6}$/),
    );
  });

  test("so is one that was imported by a partial ARN, whole, if it is in the stack's account and region", () => {
    const arn = "arn:aws:secretsmanager:eu-west-1:111111111111:secret:prod/db-secret";
    function idIn(account) {
      const app = uncheckedApp();
      const stack = new Stack(app, "Stack", { env: { account, region: "eu-west-1" } });
      const database = { secret: Secret.fromSecretPartialArn(stack, "Secret", arn) };
      new Retention(stack, "Retention", { policies: PHOTO_EVENTS, database });
      return inspect(app.synth(), stack).environmentOf("Stats").DATABASE_SECRET_ARN;
    }
    expect([idIn("111111111111"), idIn("222222222222")]).toEqual(["prod/db-secret", arn]);
    expect(platform.environmentOf("Stats").DATABASE_SECRET_ARN).toEqual({
      "Fn::If": [expect.stringContaining("SecretIsHere"), "prod/db-secret", arn],
    });
  });

  test("a secret's own key may be in the database's stack", () => {
    expect(shared.grantsOf("RetentionStatsRole")).toContainEqual(expect.stringMatching(/^kms:Decrypt /));
  });

  test("TLS is verified unless it is turned off", () => {
    expect(url.environmentOf("Consumer")).toMatchObject({
      DATABASE_TLS: "verify",
      NODE_EXTRA_CA_CERTS: "/var/runtime/ca-cert.pem",
    });
    expect(proxied.environmentOf("Migrate")).toMatchObject({ DATABASE_TLS: "own-ca", DATABASE_PORT: "5432" });
    expect(proxied.fileOf("Migrate", "ca.pem")).toBe(readFileSync(ca, "utf8"));
    expect(url.get("SecondConsumerFunction").Environment.Variables.DATABASE_TLS).toBe("off");
  });

  test("two in one stack share neither metrics nor events", () => {
    const [first, second] = ["Retention", "Second"].map(
      (id) => url.get(`${id}ConsumerFunction`).Environment.Variables.POWERTOOLS_SERVICE_NAME,
    );
    expect(first).not.toBe(second);
    expect(url.get("SecondAlarmsPolicyHeld").Dimensions).toEqual([{ Name: "service", Value: second }]);
    expect(url.get("RetentionStartRun")).toMatchObject({
      EventPattern: { detail: { deployment: [first] } },
      Targets: [{ Arn: "<RetentionOnDemand>" }],
    });
  });

  test("team-reader rule 7: the admin endpoint needs IAM", () => {
    expect(proxied.ofType("AWS::Lambda::Url")).toEqual([
      { AuthType: "AWS_IAM", TargetFunctionArn: "<RetentionStatsFunction>" },
    ]);
  });
});

describe("least privilege", () => {
  const outside = (grants) => grants.filter((grant) => /^(s3|rekognition):/.test(grant));

  test("the consumer may delete only what the policies name", () => {
    const collection = "arn:<AWS::Partition>:rekognition:<AWS::Region>:<AWS::AccountId>:collection";
    const s3 = "arn:<AWS::Partition>:s3:::";
    expect(outside(aurora.grantsOf("RetentionConsumerRole"))).toEqual([
      `rekognition:DeleteCollection ${collection}/event-*`,
      `rekognition:DeleteFaces ${collection}/people`,
      `s3:DeleteObject ${s3}exports/e/*`,
      `s3:DeleteObject ${s3}scans/*`,
      `s3:DeleteObject ${s3}uploads/tmp/*`,
      `s3:DeleteObjectVersion ${s3}scans/*`,
      `s3:ListBucket ${s3}exports {"StringLike":{"s3:prefix":"e/*"}}`,
      `s3:ListBucketVersions ${s3}scans`,
    ]);
    expect(outside(proxied.grantsOf("RetentionConsumerRole"))).toEqual([]);
  });

  test.each(["Producer", "Stats", "Migrate"])("%s may delete nothing", (handler) => {
    const grants = aurora.grantsOf(`Retention${handler}Role`);
    expect(grants).toContainEqual(expect.stringMatching(/^rds-db:connect .*\/cleaner$/));
    expect(grants.filter((grant) => !/^(logs:|rds-db:|sqs:(Get|Send))/.test(grant))).toEqual([]);
  });

  test("a function reads one secret and writes one log", () => {
    expect(url.grantsOf("RetentionStatsRole")).toEqual([
      "logs:CreateLogStream <RetentionStatsLog>",
      "logs:PutLogEvents <RetentionStatsLog>",
      `secretsmanager:GetSecretValue ${SECRET_ARN}`,
    ]);
    expect(url.ofType("AWS::IAM::Role").flatMap((role) => role.ManagedPolicyArns ?? [])).toEqual([]);
  });

  test("an application reaches only the alias that starts runs; an operator, the producer and its queues", () => {
    expect(url.grantsOf("Application")).toEqual([
      expect.stringMatching(/^events:PutEvents .*event-bus\/orders .*Start pg-retention run/),
      "lambda:InvokeFunction <RetentionOnDemand>",
    ]);
    expect(url.grantsOf("Operator")).toEqual(
      expect.arrayContaining([
        "lambda:InvokeFunction <RetentionProducerFunction>",
        "sqs:ReceiveMessage <RetentionDeadLetters>",
        "sqs:DeleteMessage <RetentionDeadLetters>",
        "sqs:ChangeMessageVisibility <RetentionDeadLetters>",
        "sqs:StartMessageMoveTask <RetentionDeadLetters>",
        "sqs:SendMessage <RetentionJobs>",
        "sqs:ReceiveMessage <RetentionFailedRequests>",
        "sqs:DeleteMessage <RetentionFailedRequests>",
      ]),
    );
  });

  test("queues are encrypted and every function's log expires", () => {
    expect(aurora.ofType("AWS::SQS::Queue").map((queue) => queue.SqsManagedSseEnabled)).toEqual([
      true,
      true,
      true,
    ]);
    for (const { LoggingConfig } of aurora.ofType("AWS::Lambda::Function")) {
      expect(aurora.get(LoggingConfig.LogGroup.slice(1, -1)).RetentionInDays).toBe(90);
    }
  });
});

describe("alarms", () => {
  const alarm = (stack, name) => stack.get(`RetentionAlarms${name}`);

  test("each goes to the topic and has an entry in the runbook", () => {
    const headings = [...readFileSync("docs/runbook.md", "utf8").matchAll(/^### (\w+)$/gm)].map(
      ([, name]) => name,
    );
    const alarms = proxied.ofType("AWS::CloudWatch::Alarm");
    const withErasure = [...alarms, ...url.ofType("AWS::CloudWatch::Alarm")];
    expect(
      new Set(withErasure.map(({ AlarmDescription }) => /See "(\w+)"/.exec(AlarmDescription)[1])),
    ).toEqual(new Set(headings));
    expect(new Set(alarms.flatMap(({ AlarmActions }) => AlarmActions)).size).toBe(1);
    expect(alarms[0].AlarmActions).toEqual([expect.stringMatching(/:pager$/)]);
  });

  test("CloudWatch may publish to the encrypted topic", () => {
    const allows = (Action) =>
      expect.objectContaining({
        Effect: "Allow",
        Principal: { Service: "cloudwatch.amazonaws.com" },
        Action,
      });
    expect(url.get("RetentionAlarmTopicPolicy").PolicyDocument.Statement).toContainEqual(
      allows("sns:Publish"),
    );
    expect(url.get("RetentionAlarmKey").KeyPolicy.Statement).toContainEqual(
      allows(["kms:Decrypt", "kms:GenerateDataKey*"]),
    );
  });

  test("missing resources alarm where there are several in a day, and none was deleted", () => {
    const daily = (Id, MetricName) => ({
      Id,
      MetricStat: { Metric: { MetricName }, Period: 86_400, Stat: "Sum" },
    });
    expect(alarm(url, "ResourcesGone")).toMatchObject({
      ComparisonOperator: "GreaterThanThreshold",
      Threshold: 1,
      Metrics: [
        { Expression: "IF(b > 0, 0, a)" },
        daily("a", "ResourcesGone"),
        daily("b", "ResourcesDeleted"),
      ],
    });
  });

  test("one dead job is enough", () => {
    expect(alarm(url, "DeadJobs")).toMatchObject({
      MetricName: "ApproximateNumberOfMessagesVisible",
      Dimensions: [{ Value: "<RetentionDeadLetters>" }],
      ComparisonOperator: "GreaterThanThreshold",
      Threshold: 0,
    });
  });

  test.each([
    ["errors over 5%", "JobErrorRate", "GreaterThanThreshold", 5],
    ["photo-events rule 9: success under 90%", "JobSuccessRate", "LessThanThreshold", 90],
  ])("%s, summed over a whole day", (_, name, ComparisonOperator, Threshold) => {
    const day = { MetricStat: { Period: 86_400, Stat: "Sum" } };
    expect(alarm(url, name)).toMatchObject({ ComparisonOperator, Threshold, Metrics: [{}, day, day] });
  });

  test("team-reader rule 8: the log's error rate is published on a timer, even with no schedule", () => {
    expect(alarm(proxied, "CleanupErrorRate")).toMatchObject({
      MetricName: "CleanupErrorRate",
      Threshold: 5,
    });
    expect(url.get("SecondMonitor")).toMatchObject({
      State: "ENABLED",
      Targets: [{ Arn: "<SecondStatsFunction>", Input: '{"command":"monitor"}' }],
    });
  });

  test("a missed run is judged by the schedule", () => {
    expect(alarm(url, "MissedRun")).toMatchObject({
      Metrics: [
        { Expression: "FILL(a, 0)" },
        { MetricStat: { Metric: { MetricName: "ScheduledRuns" }, Period: 3600 } },
      ],
      EvaluationPeriods: 26,
      TreatMissingData: "breaching",
      WarmUpConfiguration: { WarmUpPeriodDurationInMinutes: 26 * 60 },
    });
    expect(alarm(aurora, "MissedRun").MetricName).toBe("PoliciesOverdue");
    expect(url.get("SecondAlarmsMissedRun")).toBeUndefined();
  });

  test("none looks further back than CloudWatch allows, which the CDK does not check", () => {
    for (const { Metrics, EvaluationPeriods, ...plain } of aurora.ofType("AWS::CloudWatch::Alarm")) {
      const { Period } = Metrics?.at(-1).MetricStat ?? plain;
      expect(Period * EvaluationPeriods).toBeLessThanOrEqual((Period < 3600 ? 1 : 7) * 86_400);
    }
  });

  test("the dashboard has each policy's rows, duration, retries, errors and backlog", () => {
    const { widgets } = JSON.parse(aurora.get("RetentionDashboard").DashboardBody);
    const lines = widgets.flatMap(({ properties }) => properties.metrics ?? []);
    const names = lines.filter((line) => line.includes("folders")).map(([, name]) => name);
    expect(names.sort()).toEqual(["Backlog", "Errors", "JobDuration", "Retries", "Rows"]);
  });
});

describe("what a platform team can change", () => {
  test("memory, timeout and tracing, with the queue's visibility following the timeout", () => {
    expect(platform.get("RetentionConsumerFunction")).toMatchObject({ MemorySize: 2048, Timeout: 600 });
    expect(platform.get("RetentionJobs").VisibilityTimeout).toBe(3600);
    expect(platform.get("RetentionProducerFunction")).toMatchObject({
      MemorySize: 512,
      TracingConfig: { Mode: "Active" },
    });
    expect(url.get("RetentionProducerFunction").TracingConfig).toBeUndefined();
  });

  test("a given role is granted what its functions need, unless it is immutable", () => {
    expect(platform.get("RetentionStatsFunction").Role).toBe("<Common>");
    expect(platform.grantsOf("Common")).toEqual(
      expect.arrayContaining([
        "ec2:CreateNetworkInterface *",
        "logs:PutLogEvents <RetentionStatsLog>",
        "logs:PutLogEvents <RetentionMigrateLog>",
      ]),
    );
    expect(platform.dependenciesOf("RetentionMigrateFunction")).toContain("RetentionMigrateNetwork");
    expect(platform.get("RetentionConsumerFunction").Role).toMatch(/role\/frozen$/);
    expect(platform.get("RetentionSchedule").Target.RoleArn).toMatch(/role\/scheduler$/);
    expect(platform.get("RetentionMigratorProviderframeworkonEvent").Role).toMatch(/role\/provider$/);
    expect(platform.ofType("AWS::IAM::Policy").flatMap(({ Roles }) => Roles)).not.toContain("frozen");
  });

  test("a key in another stack encrypts every queue and log, and admits those who write to them", () => {
    const key = { "Fn::ImportValue": expect.stringContaining("TeamKey") };
    for (const queue of platform.ofType("AWS::SQS::Queue")) expect(queue.KmsMasterKeyId).toEqual(key);
    for (const log of platform.ofType("AWS::Logs::LogGroup")) expect(log.KmsKeyId).toEqual(key);
    const { Statement } = inspect(assembly, { artifactId: "Databases" }).get("TeamKey").KeyPolicy;
    expect(Statement.flatMap(({ Principal }) => Principal.Service ?? [])).toEqual([
      "logs.<AWS::Region>.amazonaws.com",
      "events.amazonaws.com",
    ]);
    expect(platform.grantsOf("Operator")).toContainEqual(expect.stringMatching(/^kms:GenerateDataKey /));
  });

  test("the logs, the dead jobs and the failed requests can outlive the stack", () => {
    const retained = ({ resources }) =>
      Object.keys(resources).filter((id) => resources[id].DeletionPolicy === "Retain");
    const logs = ["Producer", "OnDemandProducer", "Consumer", "Stats", "Migrate", "Migrator"].map(
      (name) => `Retention${name}Log`,
    );
    expect(retained(platform).sort()).toEqual(
      ["RetentionDeadLetters", "RetentionFailedRequests", ...logs].sort(),
    );
    expect(retained(url)).toEqual([]);
  });

  test("thresholds, which the descriptions follow, and OK actions", () => {
    const alarm = (name) => platform.get(`RetentionAlarms${name}`);
    expect(alarm("JobErrorRate")).toMatchObject({
      Threshold: 20,
      AlarmDescription: expect.stringMatching(/^Over 20%/),
    });
    expect(alarm("OldJobs")).toMatchObject({
      Threshold: 7200,
      AlarmDescription: expect.stringContaining("2 hours"),
    });
    expect([alarm("DeadJobs").Threshold, alarm("JobSuccessRate").Threshold]).toEqual([0, 90]);
    for (const { OKActions } of platform.ofType("AWS::CloudWatch::Alarm"))
      expect(OKActions).toEqual(["<RetentionAlarmTopic>"]);
    expect(url.get("RetentionAlarmsDeadJobs").OKActions).toBeUndefined();
  });

  test("a bound on requests from applications binds neither the schedule nor an operator", () => {
    expect(platform.get("RetentionOnDemand").FunctionName).toBe("<RetentionOnDemandProducerFunction>");
    expect(platform.get("RetentionOnDemandProducerFunction").ReservedConcurrentExecutions).toBe(3);
    expect(platform.get("RetentionProducerFunction").ReservedConcurrentExecutions).toBeUndefined();
    expect(JSON.stringify(platform.get("RetentionAlarmsProducerFailures"))).toContain(
      "<RetentionOnDemandProducerFunction>",
    );
  });
});

describe("mistakes are refused at synthesis", () => {
  const create = (props) => () => {
    const stack = new Stack(uncheckedApp(), "Stack");
    new Retention(stack, "Retention", {
      policies: PHOTO_EVENTS,
      database: { secret: secretIn(stack) },
      ...props(stack),
    });
  };

  test("all those in the props at once", () => {
    const mistaken = create(() => ({ database: { ca: "missing.pem" }, concurrency: 1, schedule: "dryrun" }));
    expect(mistaken).toThrow(
      /needs a secret or an iamUser.*missing\.pem.*schedule must be.*concurrency must be/s,
    );
  });

  test.each([
    [{ onDemandConcurrency: 0 }, "onDemandConcurrency must be"],
    [{ check: true }, "check must be one of warn, fail"],
    [{ functions: { consumer: { timeout: Duration.seconds(30) } } }, "consumer.timeout must be from 1 to 15"],
    [{ functions: { consumers: {} } }, "and not consumers"],
    [{ alarmThresholds: { MissedRun: 2 } }, "and not MissedRun"],
  ])("an override that cannot work (%#)", (props, message) => {
    expect(create(() => props)).toThrow(message);
  });

  test("those that only JavaScript allows", () => {
    expect(create(() => ({ database: undefined }))).toThrow("needs a secret or an iamUser");
    expect(create(() => ({ database: { secret: "db" } }))).toThrow("must be a Secret");
  });

  test("a policy that does not parse", () => {
    const policies = {
      version: 1,
      policies: { logs: { table: "logs", expire: { aftr: "1 day" }, actions: ["delete"] } },
    };
    expect(create(() => ({ policies }))).toThrow('Did you mean "after"?');
  });

  test("a name that is not known until deployment", () => {
    const named = (bucket) => ({
      version: 1,
      policies: { files: { actions: [{ deleteObjects: { bucket } }] } },
    });
    expect(create((stack) => ({ policies: named(new Bucket(stack, "Bucket").bucketName) }))).toThrow(
      "cannot hold a token",
    );
  });
});
