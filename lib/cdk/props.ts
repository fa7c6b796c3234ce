import { existsSync, readFileSync } from "node:fs";
import { type Duration, type RemovalPolicy, Token } from "aws-cdk-lib";
import type { ISecurityGroup, IVpc, SubnetSelection } from "aws-cdk-lib/aws-ec2";
import type { IEventBus } from "aws-cdk-lib/aws-events";
import type { IRole } from "aws-cdk-lib/aws-iam";
import type { IKey } from "aws-cdk-lib/aws-kms";
import type { IFunction, Tracing } from "aws-cdk-lib/aws-lambda";
import type { RetentionDays } from "aws-cdk-lib/aws-logs";
import type { IDatabaseCluster, IDatabaseInstance, IDatabaseProxy } from "aws-cdk-lib/aws-rds";
import type { ISecret } from "aws-cdk-lib/aws-secretsmanager";
import type { ITopic } from "aws-cdk-lib/aws-sns";
import type { RetentionConfig } from "../actions/index.ts";
import { CHECK_MODES, type CheckMode } from "../aws/environment.ts";
import { refused } from "../core/errors.ts";
import { MIGRATIONS } from "../state/migrations/index.ts";
import { type AlarmThresholds, THRESHOLDS } from "./thresholds.ts";

export const SCHEDULE_MODES = ["on", "dry-run", "off"] as const;

/** `dry-run` only logs the plan. In every mode, a run that somebody asks for is a real one. */
export type ScheduleMode = (typeof SCHEDULE_MODES)[number];

export interface RetentionProps {
  /** The path of a policy file, or its content. */
  readonly policies: string | RetentionConfig;
  /** The value of each `${NAME}` in the policies. Tokens, such as `bucket.bucketName`, will do. */
  readonly variables?: Readonly<Record<string, string>>;
  /** The function for each name that `call`, `notice` or `handOff` gives. It gets `{ handler, rows }`. */
  readonly handlers?: Readonly<Record<string, IFunction>>;
  /** For an `endpoint` that is not Amazon's. Holds JSON with `accessKeyId` and `secretAccessKey`. */
  readonly storeSecret?: ISecret;
  readonly database: DatabaseAccess;
  /** Where the functions run. Default: in no VPC, for a database on the internet. */
  readonly vpc?: IVpc;
  /** Default: the VPC's private subnets. They need a NAT gateway or VPC endpoints. */
  readonly vpcSubnets?: SubnetSelection;
  /** They are never changed. Default: a new group, which may connect anywhere and accepts nothing. */
  readonly securityGroups?: ISecurityGroup[];
  /** Default: `on`. */
  readonly schedule?: ScheduleMode;
  /** How many jobs run at once, each on one connection. From 2 to 1,000; default 4. */
  readonly concurrency?: number;
  /**
   * How many runs that applications ask for are started at once; the other requests wait. It reserves that much of
   * the account's concurrency for a function of their own, so `onDemand` gets a new ARN. Default: no bound.
   */
  readonly onDemandConcurrency?: number;
  /** What becomes of a deployment whose new policies do not fit the database. Default: `warn`. */
  readonly check?: CheckMode;
  /** A bus whose events can start runs. Default: none. */
  readonly eventBus?: IEventBus;
  /** Its policy, and its key's, must let CloudWatch publish. Default: a new encrypted topic. */
  readonly alarmTopic?: ITopic;
  readonly alarmThresholds?: AlarmThresholds;
  /** Tells the topic when an alarm clears, too. Default: false. */
  readonly alarmOkActions?: boolean;
  /** Default: three months. */
  readonly logRetention?: RetentionDays;
  /** For the queues and the logs. Default: keys that AWS owns. */
  readonly encryptionKey?: IKey;
  /** For the logs, the dead jobs and the failed requests. Default: they go with the stack. */
  readonly removalPolicy?: RemovalPolicy;
  readonly functions?: { readonly [Name in FunctionName]?: FunctionOverrides };
  /** The role with which the schedule invokes the producer. Default: a new one. */
  readonly scheduleRole?: IRole;
  /** The role of the CDK's provider, which invokes `migrate` and so cannot share its role. Default: a new one. */
  readonly providerRole?: IRole;
  /**
   * Where a publication covers the `retention` schema: the last migration that its subscribers have, such as
   * `0001-initial`. Default: none, so a deployment that would create or alter the schema there fails.
   */
  readonly subscribersMigratedTo?: string;
}

const FUNCTION_NAMES = ["producer", "consumer", "stats", "migrate"] as const;

export type FunctionName = (typeof FUNCTION_NAMES)[number];

export interface FunctionOverrides {
  /** In MB. Default: 512. */
  readonly memorySize?: number;
  /** From 1 to 15 minutes. Default: 15 for the producer, 5 for the consumer, 1 for stats and 10 for migrate. */
  readonly timeout?: Duration;
  /** Default: off. */
  readonly tracing?: Tracing;
  /** It is granted what the function needs, unless it is immutable. Default: a new one. */
  readonly role?: IRole;
}

/** Log in with either `secret` or `iamUser`. */
export interface DatabaseAccess {
  /** Gives the address, and has its security groups opened to the functions. */
  readonly server?: IDatabaseInstance | IDatabaseCluster | IDatabaseProxy;
  /** Holds a `postgres://` URL, or JSON with `username` and `password` and perhaps `host`, `port`, `dbname`. */
  readonly secret?: ISecret;
  /** The database user for IAM authentication. Needs `server`. */
  readonly iamUser?: string;
  /** Default: the server's, then the secret's. */
  readonly host?: string;
  /** Default: the server's, then the secret's, then 5432. */
  readonly port?: number;
  /** Default: the secret's, then `postgres`. */
  readonly name?: string;
  /** The path of a PEM file with the authorities to trust. Default: the public ones and those of RDS. */
  readonly ca?: string;
  /** False turns TLS off. Otherwise the certificate and its name are verified. */
  readonly tls?: boolean;
}

type Rule = [broken: unknown, message: string];

/** Refuses every mistake in the props at once. */
export function checkProps(path: string, props: RetentionProps): void {
  const { database = {}, vpc, vpcSubnets, securityGroups, schedule = "on", concurrency } = props;
  const { server, secret, iamUser, ca, tls } = database;
  const migrations = MIGRATIONS.map(({ name }) => name);
  const rules: Rule[] = [
    [!secret && !iamUser, "database needs a secret or an iamUser."],
    [typeof secret === "string", "database.secret must be a Secret, as from Secret.fromSecretCompleteArn."],
    [secret && iamUser, "database takes a secret or an iamUser, not both."],
    [iamUser && !server, "database.iamUser needs database.server."],
    [iamUser && tls === false, "database.iamUser needs TLS."],
    [ca && tls === false, "database.ca has no use with tls: false."],
    [ca && !holdsCertificate(ca), `database.ca must be the path of a PEM certificate, which "${ca}" is not.`],
    [server && !vpc, "database.server needs vpc. For a public database, give database.host instead."],
    [(vpcSubnets || securityGroups) && !vpc, "vpcSubnets and securityGroups need vpc."],
    [securityGroups?.length === 0, "securityGroups must not be empty."],
    [!SCHEDULE_MODES.includes(schedule), `schedule must be one of ${SCHEDULE_MODES.join(", ")}.`],
    [!isWithin(concurrency, 2, 1000), "concurrency must be from 2 to 1000."],
    [!isWithin(props.onDemandConcurrency, 1, Infinity), "onDemandConcurrency must be a whole number from 1."],
    [!CHECK_MODES.includes(props.check ?? "warn"), `check must be one of ${CHECK_MODES.join(", ")}.`],
    ...unknownKeys("functions", props.functions, FUNCTION_NAMES),
    ...FUNCTION_NAMES.map(
      (name): Rule => [
        !isWithin(props.functions?.[name]?.timeout?.toSeconds(), 60, 900),
        `functions.${name}.timeout must be from 1 to 15 minutes.`,
      ],
    ),
    ...FUNCTION_NAMES.map(
      (name): Rule => [
        !isWithin(props.functions?.[name]?.memorySize, 256, 10_240),
        `functions.${name}.memorySize must be from 256 to 10240.`,
      ],
    ),
    ...unknownKeys("alarmThresholds", props.alarmThresholds, Object.keys(THRESHOLDS)),
    ...Object.entries(props.alarmThresholds ?? {}).map(([name, threshold = 0]): Rule => {
      const isRate = name.endsWith("Rate");
      const isFit =
        Token.isUnresolved(threshold) ||
        (Number.isFinite(threshold) && threshold >= 0 && (!isRate || threshold <= 100));
      return [
        !isFit,
        `alarmThresholds.${name} must be ${isRate ? "a percentage from 0 to 100" : "a number from 0"}.`,
      ];
    }),
    [
      props.subscribersMigratedTo !== undefined && !migrations.includes(props.subscribersMigratedTo),
      `subscribersMigratedTo must be one of ${migrations.join(", ")}.`,
    ],
    [
      typeof props.policies !== "string" && Token.isUnresolved(JSON.stringify(props.policies)),
      "policies are checked at synthesis, so they cannot hold a token such as bucket.bucketName. Write the name, or pass it in variables.",
    ],
  ];
  const broken = rules.filter(([applies]) => applies).map(([, message]) => `${path}: ${message}`);
  if (broken.length > 0) throw refused(broken.join("\n"));
}

const isWithin = (value: number | undefined, least: number, most: number): boolean =>
  value === undefined ||
  Token.isUnresolved(value) ||
  (Number.isInteger(value) && value >= least && value <= most);

const unknownKeys = (prop: string, given: object | undefined, known: readonly string[]): Rule[] =>
  Object.keys(given ?? {}).map((key) => [
    !known.includes(key),
    `${prop} takes ${known.join(", ")}, and not ${key}.`,
  ]);

const holdsCertificate = (path: string): boolean =>
  existsSync(path) && readFileSync(path, "utf8").includes("-----BEGIN CERTIFICATE-----");
