import { Duration, RemovalPolicy, Stack } from "aws-cdk-lib";
import * as ec2 from "aws-cdk-lib/aws-ec2";
import { EventBus } from "aws-cdk-lib/aws-events";
import { AccountRootPrincipal, Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import { Key } from "aws-cdk-lib/aws-kms";
import { Tracing } from "aws-cdk-lib/aws-lambda";
import * as rds from "aws-cdk-lib/aws-rds";
import { Secret } from "aws-cdk-lib/aws-secretsmanager";
import { Topic } from "aws-cdk-lib/aws-sns";
import { acknowledge } from "../../lib/cdk/acknowledge.ts";
import { Retention } from "../../lib/cdk/index.ts";

export const SECRET_ARN = "arn:aws:secretsmanager:eu-west-1:111111111111:secret:database-AbC123";
export const PHOTO_EVENTS = "examples/photo-events/retention.yaml";
export const secretIn = (stack) => Secret.fromSecretCompleteArn(stack, "Secret", SECRET_ARN);

const policy = (action, rest = {}) => ({
  table: "t",
  expire: { at: "at" },
  actions: [action, "delete"],
  ...rest,
});

const EXTERNAL = {
  version: 1,
  schedule: { cron: "0 4 * * 0" },
  policies: {
    collections: policy({ deleteCollection: { id: "c", prefix: "event-" } }),
    faces: policy({ deleteFaces: { collection: "people", face: "f" } }),
    files: policy({ deleteObjects: { bucket: "uploads", key: "k", prefix: "tmp/" } }),
    folders: policy({ deleteObjects: { bucket: "exports", under: "k", prefix: "e/" } }),
    erased: policy({ deleteObjects: { bucket: "scans", key: "k", versions: "all" } }),
    disabled: policy({ deleteCollection: "c" }, { enabled: false, where: `'${"long ".repeat(1000)}' <> ''` }),
  },
};

/** Databases in a stack of their own, as a team would have them. Their findings are that team's. */
function databases(app) {
  const stack = new Stack(app, "Databases");
  const vpc = new ec2.Vpc(stack, "Vpc", { maxAzs: 2, natGateways: 1 });
  const engine = rds.DatabaseClusterEngine.auroraPostgres({
    version: rds.AuroraPostgresEngineVersion.VER_17_4,
  });
  const writer = rds.ClusterInstance.serverlessV2("Writer");
  const cluster = new rds.DatabaseCluster(stack, "Cluster", {
    vpc,
    engine,
    writer,
    credentials: rds.Credentials.fromGeneratedSecret("postgres", {
      encryptionKey: new Key(stack, "Key", { enableKeyRotation: true }),
    }),
    storageEncrypted: true,
    iamAuthentication: true,
  });
  const proxy = cluster.addProxy("Proxy", { vpc, secrets: [cluster.secret] });
  const reason = "Not the construct's.";
  acknowledge(stack, { VPC7: reason, RDS10: reason, SMG4: reason, RDS11: reason });
  return { vpc, cluster, proxy, encryptionKey: new Key(stack, "TeamKey", { enableKeyRotation: true }) };
}

export function addVariants(app, ca) {
  const { vpc, cluster, proxy, encryptionKey } = databases(app);
  const [url, aurora, proxied, shared, platform] = ["Url", "Aurora", "Proxied", "Shared", "Platform"].map(
    (id) => new Stack(app, id),
  );

  const secret = secretIn(url);
  const eventBus = EventBus.fromEventBusName(url, "Bus", "orders");
  const retention = new Retention(url, "Retention", {
    policies: PHOTO_EVENTS,
    database: { secret },
    eventBus,
  });
  retention.grantStartRun(new Role(url, "Application", { assumedBy: new AccountRootPrincipal() }));
  retention.grantRequestErasure(new Role(url, "Privacy", { assumedBy: new AccountRootPrincipal() }));
  retention.grantOperate(new Role(url, "Operator", { assumedBy: new AccountRootPrincipal() }));
  new Retention(url, "Second", { policies: PHOTO_EVENTS, database: { secret, tls: false }, schedule: "off" });

  new Retention(aurora, "Retention", {
    policies: EXTERNAL,
    vpc,
    database: { server: cluster, iamUser: "cleaner", name: "app" },
  });
  new Retention(proxied, "Retention", {
    policies: "examples/team-reader/retention.yaml",
    vpc,
    database: { server: proxy, secret: cluster.secret, ca },
    schedule: "dry-run",
    concurrency: 8,
    alarmTopic: Topic.fromTopicArn(proxied, "Topic", "arn:aws:sns:eu-west-1:111111111111:pager"),
  });

  const securityGroups = [new ec2.SecurityGroup(shared, "Group", { vpc, allowAllOutbound: false })];
  const named = Secret.fromSecretNameV2(shared, "Secret", "production/db-secret");
  for (const [id, secret] of Object.entries({ Retention: cluster.secret, Second: named })) {
    new Retention(shared, id, {
      policies: PHOTO_EVENTS,
      vpc,
      securityGroups,
      database: { server: cluster, secret },
    });
  }

  const role = (name, options) =>
    Role.fromRoleArn(platform, name, `arn:aws:iam::111111111111:role/${name}`, options);
  const oneForTwo = new Role(platform, "Common", { assumedBy: new ServicePrincipal("lambda.amazonaws.com") });
  const providerRole = role("provider");
  acknowledge(providerRole, { IAM5: "Findings in a role that is given are its owner's to judge." });
  new Retention(platform, "Retention", {
    policies: { ...EXTERNAL, schedule: { cron: "0 3 * * *", timezone: "asia/kolkata" } },
    vpc,
    database: {
      secret: Secret.fromSecretPartialArn(
        platform,
        "Secret",
        "arn:aws:secretsmanager:eu-west-1:111111111111:secret:prod/db-secret",
      ),
    },
    eventBus: EventBus.fromEventBusName(platform, "Bus", "orders"),
    check: "fail",
    onDemandConcurrency: 3,
    encryptionKey,
    removalPolicy: RemovalPolicy.RETAIN,
    alarmThresholds: { JobErrorRate: 20, OldJobs: 7200, DeadJobs: undefined },
    alarmOkActions: true,
    functions: {
      producer: { tracing: Tracing.ACTIVE },
      consumer: { memorySize: 2048, timeout: Duration.minutes(10), role: role("frozen", { mutable: false }) },
      stats: { role: oneForTwo },
      migrate: { role: oneForTwo },
    },
    scheduleRole: role("scheduler", { mutable: false }),
    providerRole,
  }).grantOperate(new Role(platform, "Operator", { assumedBy: new AccountRootPrincipal() }));
  return { url, aurora, proxied, shared, platform };
}
