import { readFileSync } from "node:fs";
import { Stack } from "aws-cdk-lib";
import { Match, Template } from "aws-cdk-lib/assertions";
import * as ec2 from "aws-cdk-lib/aws-ec2";
import { EventBus } from "aws-cdk-lib/aws-events";
import { AccountRootPrincipal, Role } from "aws-cdk-lib/aws-iam";
import { RetentionDays } from "aws-cdk-lib/aws-logs";
import { DatabaseInstance } from "aws-cdk-lib/aws-rds";
import { Secret } from "aws-cdk-lib/aws-secretsmanager";
import { Topic } from "aws-cdk-lib/aws-sns";
import { CodePipelineSource, ShellStep } from "aws-cdk-lib/pipelines";
import { parse } from "yaml";
import { addStacks } from "../../lib/cdk/app.ts";
import { Retention, RetentionPipeline } from "../../lib/cdk/index.ts";
import { createCertificates } from "../../local/certificates.ts";
import { uncheckedApp as newApp, scratch } from "../cdk/template.ts";
import { built } from "../support/built.ts";
import { expectAsReleased, FIXTURES, fixture } from "./answers.ts";

const policies = `${FIXTURES}/retention.yaml`;
const secretArn = "arn:aws:secretsmanager:eu-west-1:111111111111:secret:database-AbC123";
const secretIn = (stack) => Secret.fromSecretCompleteArn(stack, "Secret", secretArn);

/** Under a new logical id, one of these would lose its data, its subscribers, or the name that callers know. */
const STATEFUL =
  /^AWS::(SQS::Queue|Logs::LogGroup|SNS::Topic|KMS::Key|S3::Bucket|RDS::DB(Cluster|Instance)|SecretsManager::Secret|EC2::(VPC|SecurityGroup)|Lambda::(Function|Alias|Url))$/;

function identityOf(stack) {
  const { Resources, Outputs = {} } = Template.fromStack(stack).toJSON();
  const stateful = Object.entries(Resources).filter(([, { Type }]) => STATEFUL.test(Type));
  return {
    name: stack.stackName,
    resources: Object.fromEntries(stateful.map(([id, { Type }]) => [id, Type])),
    outputs: Object.fromEntries(Object.keys(Outputs).map((name) => [name, true])),
  };
}

beforeAll(() => built("lambdas"));

test("the construct keeps its logical ids, members and grants", () => {
  const stack = new Stack(newApp(), "Shop");
  const retention = new Retention(stack, "Retention", { policies, database: { secret: secretIn(stack) } });
  const role = new Role(stack, "Role", { assumedBy: new AccountRootPrincipal() });

  expect([retention.grantStartRun(role).success, retention.grantOperate(role).success]).toEqual([true, true]);
  expect(retention.alarms[0].alarmArn).toEqual(expect.any(String));
  expect(retention.connections).toBeInstanceOf(ec2.Connections);
  const members = Object.entries(retention).filter(([, member]) => member?.node);
  expectAsReleased("stack-construct", {
    ...identityOf(stack),
    deploymentName: retention.deploymentName,
    members: Object.fromEntries(members.map(([name, member]) => [name, member.node.path])),
  });
});

test("every released prop has its effect", async () => {
  const stack = new Stack(newApp(), "Shop");
  const vpc = ec2.Vpc.fromVpcAttributes(stack, "Vpc", {
    vpcId: "vpc-00000001",
    availabilityZones: ["eu-west-1a"],
  });
  const group = (id) => ec2.SecurityGroup.fromSecurityGroupId(stack, id, id);
  const server = DatabaseInstance.fromDatabaseInstanceAttributes(stack, "Server", {
    instanceIdentifier: "shop",
    instanceResourceId: "db-SHOP",
    instanceEndpointAddress: "shop.example.com",
    port: 5432,
    securityGroups: [group("sg-0000000d")],
  });
  const { ca } = await createCertificates(scratch());
  new Retention(stack, "Retention", {
    policies: parse(fixture("retention.yaml"), { merge: true }),
    database: { server, iamUser: "cleaner", host: "db.example.com", port: 6432, name: "shop", ca, tls: true },
    vpc,
    vpcSubnets: { subnets: [ec2.Subnet.fromSubnetId(stack, "Subnet", "subnet-00000001")] },
    securityGroups: [group("sg-0000000f")],
    schedule: "off",
    concurrency: 7,
    eventBus: EventBus.fromEventBusName(stack, "Bus", "orders"),
    alarmTopic: Topic.fromTopicArn(stack, "Topic", "arn:aws:sns:eu-west-1:111111111111:pager"),
    logRetention: RetentionDays.ONE_WEEK,
  });

  const template = Template.fromStack(stack);
  for (const [type, properties] of Object.entries({
    "Lambda::Function": {
      VpcConfig: { SubnetIds: ["subnet-00000001"], SecurityGroupIds: Match.arrayWith(["sg-0000000f"]) },
      Environment: {
        Variables: {
          DATABASE_IAM_USER: "cleaner",
          DATABASE_HOST: "db.example.com",
          DATABASE_PORT: "6432",
          DATABASE_NAME: "shop",
          DATABASE_TLS: "own-ca",
        },
      },
    },
    "EC2::SecurityGroupIngress": { GroupId: "sg-0000000d", FromPort: 6432 },
    "Scheduler::Schedule": {
      State: "DISABLED",
      ScheduleExpression: "cron(30 2 ? * 2-6 *)",
      ScheduleExpressionTimezone: "Europe/Paris",
    },
    "Lambda::EventSourceMapping": { ScalingConfig: { MaximumConcurrency: 7 } },
    "Events::Rule": { EventBusName: "orders", EventPattern: { "detail-type": ["Start pg-retention run"] } },
    "CloudWatch::Alarm": { AlarmActions: ["arn:aws:sns:eu-west-1:111111111111:pager"] },
    "Logs::LogGroup": { RetentionInDays: 7 },
  })) {
    template.hasResourceProperties(`AWS::${type}`, properties);
  }
});

test("the pipeline keeps its stacks and their logical ids", () => {
  const env = { account: "111111111111", region: "eu-west-1" };
  const target = {
    env,
    retention: (stack) => ({ policies, database: { secret: secretIn(stack) } }),
    alarmEmail: "ops@example.com",
  };
  const input = CodePipelineSource.connection("shop/retention", "main", {
    connectionArn: "arn:aws:codeconnections:eu-west-1:111111111111:connection/1",
  });
  const synth = new ShellStep("Synth", { input, commands: ["npm run synth"] });

  const pipeline = new RetentionPipeline(newApp(), "Shop", {
    env,
    synth,
    staging: target,
    production: target,
  });

  expect(pipeline.pipeline.pipeline.stageCount).toBeGreaterThan(3);
  expectAsReleased("stack-pipeline", pipeline.node.findAll().filter(Stack.isStack).map(identityOf));
});

test.each([
  ["trial", { policies }],
  [
    "existing",
    {
      policies,
      secretArn,
      vpcId: "vpc-00000001",
      subnetIds: "subnet-00000001",
      securityGroupIds: "sg-0000000f",
    },
  ],
])("the app's %s stack keeps its logical ids", (name, context) => {
  const app = newApp({ ...JSON.parse(readFileSync("cdk.json", "utf8")).context, ...context });

  addStacks(app);

  expectAsReleased(`stack-${name}`, app.node.children.filter(Stack.isStack).map(identityOf));
});
