import { Annotations, Fn, type Stack } from "aws-cdk-lib";
import { SecurityGroup, Subnet, Vpc } from "aws-cdk-lib/aws-ec2";
import { Key } from "aws-cdk-lib/aws-kms";
import { Function as Lambda } from "aws-cdk-lib/aws-lambda";
import { Secret } from "aws-cdk-lib/aws-secretsmanager";
import type { Construct } from "constructs";
import * as z from "zod";
import { CHECK_MODES } from "../aws/environment.ts";
import { refused } from "../core/errors.ts";
import { didYouMean } from "../core/words.ts";
import { type RetentionProps, SCHEDULE_MODES } from "./props.ts";

const text = (meaning: string) => z.string({ error: `must be ${meaning}` }).min(1);

/** On the command line every value is text. */
const list = z.union([z.array(z.string()), z.string().transform((items) => items.split(","))]);

const common = {
  schedule: z.enum(SCHEDULE_MODES).optional(),
  alarmEmail: z.email().optional(),
  variables: z
    .record(z.string(), z.string(), "must be an object in cdk.json, of names and their text")
    .optional(),
};

export const trialContext = z.object({
  ...common,
  // Policies that need no Rekognition, which many regions lack.
  policies: text("the path of a policy file").default("examples/team-reader/retention.yaml"),
});

const existing = {
  ...common,
  policies: text("the path of a policy file"),
  secretArn: text("the complete ARN of the database's secret").regex(
    /^arn:[\w-]+:secretsmanager:[\w-]+:\d{12}:secret:.+-[a-zA-Z0-9]{6}$/,
  ),
  secretKeyArn: text("the ARN of the secret's KMS key, not of an alias")
    .regex(/^arn:[\w-]+:kms:[\w-]+:\d{12}:key\/.+$/)
    .optional(),
  host: text("a host name").optional(),
  port: z.coerce.number().int().positive().optional(),
  databaseName: text("a database's name").optional(),
  ca: text("the path of a PEM file").optional(),
  check: z.enum(CHECK_MODES).optional(),
  subscribersMigratedTo: text("a migration's name").optional(),
  handlers: z
    .record(z.string(), text("a function's ARN").regex(/^arn:[\w-]+:lambda:[\w-]+:\d{12}:function:[\w:-]+$/))
    .optional(),
  vpcId: text("a VPC's id").optional(),
  subnetIds: list.optional(),
  securityGroupIds: list.optional(),
};

export const existingContext = z.object(existing);

const env = { account: text("an account's id, in quotes"), region: text("a region") };

export const pipelineContext = z.object({
  pipeline: z.strictObject({
    ...env,
    repository: text("owner/name"),
    branch: text("a branch").default("main"),
    connectionArn: text("the ARN of a CodeConnections connection"),
  }),
  staging: z.strictObject({ ...env, ...existing }),
  production: z.strictObject({ ...env, ...existing }),
});

/** The keys of `schema` that the app's context sets. */
export const givenKeys = (app: Construct, schema: z.ZodObject): string[] =>
  Object.keys(schema.shape).filter((key) => app.node.tryGetContext(key) !== undefined);

/** A misspelt `schedule=off` must not deploy with the schedule on. The CDK's own keys are never plain words. */
export function refuseUnknownKeys(app: Construct): void {
  const known = [existingContext, pipelineContext].flatMap(({ shape }) => Object.keys(shape));
  const unknown = Object.keys(app.node.getAllContext()).filter(
    (key) => /^\w+$/.test(key) && !known.includes(key),
  );
  if (unknown.length === 0) return;
  const problems = unknown.map((key) => `There is no context value "${key}".${didYouMean(key, known)}`);
  throw refused(problems.join("\n"));
}

export function readContext<Schema extends z.ZodObject>(app: Construct, schema: Schema): z.output<Schema> {
  const parsed = schema.safeParse(
    Object.fromEntries(givenKeys(app, schema).map((key) => [key, app.node.getContext(key)])),
  );
  if (parsed.success) return parsed.data;
  const problems = parsed.error.issues.map(
    ({ path, message }) => `Context value ${path.join(".")}: ${message}`,
  );
  throw refused(problems.join("\n"));
}

/** Imports an existing database by ids alone: a lookup would need an account to synthesise. */
export function importExisting(stack: Stack, context: z.output<typeof existingContext>): RetentionProps {
  const { policies, schedule, secretArn, secretKeyArn, host, port, databaseName: name, ca } = context;
  const secret = Secret.fromSecretAttributes(stack, "Secret", {
    secretCompleteArn: secretArn,
    encryptionKey: secretKeyArn === undefined ? undefined : Key.fromKeyArn(stack, "SecretKey", secretKeyArn),
  });
  return {
    policies,
    variables: context.variables,
    handlers: Object.fromEntries(
      Object.entries(context.handlers ?? {}).map(([name, arn]) => [
        name,
        Lambda.fromFunctionArn(stack, `Handler-${name}`, arn),
      ]),
    ),
    schedule,
    check: context.check,
    subscribersMigratedTo: context.subscribersMigratedTo,
    database: { secret, host, port, name, ca },
    ...importNetwork(stack, context),
  };
}

function importNetwork(
  stack: Stack,
  { vpcId, subnetIds, securityGroupIds }: z.output<typeof existingContext>,
) {
  if (!vpcId && !subnetIds && !securityGroupIds) return {};
  if (!vpcId || !subnetIds || !securityGroupIds) {
    throw refused("Context values vpcId, subnetIds and securityGroupIds go together.");
  }
  const subnets = subnetIds.map((id) => Subnet.fromSubnetId(stack, id, id));
  for (const subnet of subnets) {
    Annotations.of(subnet).acknowledgeWarning("@aws-cdk/aws-ec2:noSubnetRouteTableId", "No route is added.");
  }
  return {
    vpc: Vpc.fromVpcAttributes(stack, "Vpc", { vpcId, availabilityZones: Fn.getAzs() }),
    vpcSubnets: { subnets },
    securityGroups: securityGroupIds.map((id) => SecurityGroup.fromSecurityGroupId(stack, id, id)),
  };
}
