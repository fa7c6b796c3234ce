import { readFileSync } from "node:fs";
import { Stack } from "aws-cdk-lib";
import { Queue } from "aws-cdk-lib/aws-sqs";
import { CodePipelineSource, ShellStep } from "aws-cdk-lib/pipelines";
import { addStacks, checkedApp } from "../../lib/cdk/app.ts";
import { RetentionPipeline } from "../../lib/cdk/index.ts";
import { built } from "../support/built.ts";
import { inspect, scratch } from "./template.ts";
import { PHOTO_EVENTS, SECRET_ARN, secretIn } from "./variants.ts";

beforeAll(() => built("lambdas"));

function appWith(context) {
  const app = checkedApp({
    outdir: scratch(),
    context: { ...JSON.parse(readFileSync("cdk.json", "utf8")).context, ...context },
  });
  addStacks(app);
  return app;
}

/** Synthesis throws on a finding of cdk-nag or template validation. */
function synthesise(context) {
  const app = appWith(context);
  const assembly = app.synth();
  expect(assembly.manifest.missing).toBeUndefined();
  return app.node
    .findAll()
    .filter(Stack.isStack)
    .map((stack) => ({ name: stack.stackName, ...inspect(assembly, stack) }));
}

const existing = {
  policies: PHOTO_EVENTS,
  secretArn: SECRET_ARN,
  vpcId: "vpc-0123456789abcdef0",
  subnetIds: "subnet-0123456789abcdef0,subnet-0123456789abcdef1",
  securityGroupIds: "sg-0123456789abcdef0",
};

test("with no context it is a trial, whose migration waits for the endpoints", () => {
  const [trial] = synthesise({});
  expect(trial.get("Database")).toMatchObject({ DBInstanceClass: "db.t4g.micro", PubliclyAccessible: false });
  expect(trial.ofType("AWS::EC2::NatGateway")).toEqual([]);
  expect(trial.ofType("AWS::EC2::SecurityGroupIngress")).toContainEqual(
    expect.objectContaining({ GroupId: "<DatabaseSecurityGroup>", SourceSecurityGroupId: "<Clients>" }),
  );
  expect(trial.dependenciesOf("RetentionSchema")).toEqual(
    expect.arrayContaining(["Database", "Vpcsqs", "Vpcsecretsmanager"]),
  );
  // Many regions have none.
  expect(trial.get("Vpcrekognition")).toBeUndefined();
});

test("a trial has an endpoint for Rekognition where its policies need one", () => {
  const [trial] = synthesise({ policies: PHOTO_EVENTS });
  expect(trial.dependenciesOf("RetentionSchema")).toContain("Vpcrekognition");
});

test("an existing database is named by context values, with no lookup", () => {
  const secretKeyArn = "arn:aws:kms:eu-west-1:111111111111:key/7b0c1d0e-58a4-4c56-9a53-0d6f3b1f2a11";
  const [stack] = synthesise({ ...existing, secretKeyArn, port: "6432", alarmEmail: "ops@example.com" });
  expect(stack.grantsOf("RetentionMigrateRole")).toContain(
    `kms:Decrypt ${secretKeyArn} {"StringEquals":{"kms:ViaService":"secretsmanager.eu-west-1.amazonaws.com"}}`,
  );
  expect(stack.environmentOf("Consumer")).toMatchObject({
    DATABASE_SECRET_ARN: SECRET_ARN,
    DATABASE_PORT: "6432",
  });
  expect(stack.get("RetentionConsumerFunction").VpcConfig.SubnetIds).toEqual(existing.subnetIds.split(","));
  expect(stack.ofType("AWS::SNS::Subscription")).toMatchObject([{ Endpoint: "ops@example.com" }]);
});

test.each([
  [{ secretArn: SECRET_ARN }, "Context value policies"],
  [{ policies: PHOTO_EVENTS, host: "db.internal" }, "Context value secretArn"],
  [{ ...existing, secretArn: "database" }, "secretArn: must be the complete ARN"],
  [{ ...existing, secretKeyArn: "arn:aws:kms:eu-west-1:111111111111:alias/database" }, "not of an alias"],
  [{ ...existing, subnetIds: undefined }, "go together"],
  [{ schedule: "false" }, "Context value schedule"],
  [{ shedule: "off" }, 'Did you mean "schedule"?'],
  [{ staging: existing, schedule: "off" }, "must go inside staging or production"],
  [{ staging: existing }, "Context value pipeline"],
])("context that is incomplete or wrong is refused (%#)", (context, message) => {
  expect(() => appWith(context)).toThrow(message);
});

describe("photo-events rule 9", () => {
  const region = "eu-west-1";
  const context = {
    pipeline: {
      account: "111111111111",
      region,
      repository: "example/retention",
      connectionArn: `arn:aws:codeconnections:${region}:111111111111:connection/7b0c1d0e-58a4-4c56-9a53-0d6f3b1f2a11`,
    },
    staging: { ...existing, account: "111111111111", region },
    production: { ...existing, account: "222222222222", region },
  };
  let stacks;
  beforeAll(() => {
    stacks = synthesise(context);
  });

  test("staging unscheduled, staging scheduled, production: a person approves each step", () => {
    const [pipeline, ...deployments] = stacks;
    const stages = pipeline.ofType("AWS::CodePipeline::Pipeline")[0].Stages.slice(-2);
    // One release at a time is in a stage, so both approvals must be in the one that deploys staging.
    expect(stages.map(({ Actions }) => Actions.map(({ RunOrder, Name }) => `${RunOrder} ${Name}`))).toEqual([
      [
        expect.stringMatching(/^1 StagingUnscheduled.*Prepare$/),
        expect.stringMatching(/^2 StagingUnscheduled.*Deploy$/),
        "3 StagingUnscheduled.Approve",
        expect.stringMatching(/^4 StagingScheduled.*Prepare$/),
        expect.stringMatching(/^5 StagingScheduled.*Deploy$/),
        "6 StagingScheduled.Approve",
      ],
      ["1 Prepare", "2 Deploy"],
    ]);
    expect(deployments.map(({ name, get }) => [name, get("RetentionSchedule").State])).toEqual([
      ["PgRetention-staging", "DISABLED"],
      ["PgRetention-staging", "ENABLED"],
      ["PgRetention-production", "ENABLED"],
    ]);
  });

  test("every build runs on a Node.js that the package supports", () => {
    const versions = stacks[0]
      .ofType("AWS::CodeBuild::Project")
      .map(({ Source }) => JSON.parse(Source.BuildSpec).phases.install["runtime-versions"].nodejs);
    expect(new Set(versions)).toEqual(new Set([22]));
  });

  test("turning the schedule on, or off again to roll back, replaces no resource that holds state", () => {
    const [, off, on] = stacks;
    const changed = Object.keys(on.resources).filter(
      (id) =>
        on.resources[id].Type !== "AWS::Lambda::Permission" &&
        JSON.stringify(on.get(id)) !== JSON.stringify(off.get(id)),
    );
    expect(changed).toEqual([
      "RetentionMigratorProviderframeworkonEvent",
      "RetentionSchedule",
      "RetentionAlarmsMissedRun",
      "RetentionDashboard",
    ]);
  });

  test("the stages are checked too: a finding in one fails the synthesis", () => {
    const app = checkedApp({ outdir: scratch() });
    const env = { account: "111111111111", region };
    function retention(stack) {
      new Queue(stack, "Unprotected");
      return { policies: PHOTO_EVENTS, database: { secret: secretIn(stack) } };
    }
    const { repository, connectionArn } = context.pipeline;
    const input = CodePipelineSource.connection(repository, "main", { connectionArn });
    const synth = new ShellStep("Synth", { input, commands: ["npm run synth"] });
    new RetentionPipeline(app, "Pipeline", {
      env,
      synth,
      staging: { env, retention },
      production: { env, retention },
    });
    expect(() => app.synth()).toThrow(/AwsSolutions-SQS4/);
  });
});
