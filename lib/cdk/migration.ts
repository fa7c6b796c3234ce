import { createHash } from "node:crypto";
import { CfnOutput, CustomResource, Duration, Stack } from "aws-cdk-lib";
import type { CfnFunction } from "aws-cdk-lib/aws-lambda";
import { Provider } from "aws-cdk-lib/custom-resources";
import { Construct } from "constructs";
import { CHECK_RESOURCE } from "../aws/environment.ts";
import { MIGRATIONS } from "../state/migrations/index.ts";
import { acknowledge } from "./acknowledge.ts";
import { Handler, type HandlerProps, roleAndLog } from "./handler.ts";
import type { RetentionProps } from "./props.ts";

/**
 * What a deployment does in the database, and fails without: it migrates the `retention` schema, and then checks
 * the policies against the tables.
 */
export function createMigration(
  scope: Construct,
  props: Omit<HandlerProps, "bundle" | "timeout">,
  { subscribersMigratedTo, check: mode = "warn" }: RetentionProps,
): { schema: CustomResource; check: CustomResource } {
  const migrate = new Handler(scope, "Migrate", {
    ...props,
    bundle: "migrate",
    description: "pg-retention: creates and upgrades the retention schema, and checks the policies",
    timeout: Duration.minutes(10),
    environment: { SUBSCRIBERS_MIGRATED_TO: subscribersMigratedTo },
  }).function;

  // The provider answers CloudFormation from outside the VPC, so that a subnet with no way out cannot hang it.
  const framework = new Construct(scope, "Migrator");
  const { role, logGroup } = roleAndLog(framework, props.platform, props.platform.providerRole);
  const provider = new Provider(framework, "Provider", {
    onEventHandler: migrate,
    frameworkOnEventRole: role,
    logGroup,
  });
  acknowledge(framework, {
    IAM5: "The CDK's provider may invoke every version of the one function.",
    L1: "The CDK chooses its provider's runtime.",
  });

  // Unread: a change in any is what makes CloudFormation send an Update. The code includes the policies.
  const properties = {
    Code: Stack.of(scope).toJsonString((migrate.node.defaultChild as CfnFunction).code),
    Database: props.database.environment,
    Variables: props.variables,
  };
  const { serviceToken } = provider;
  const digest = (value: unknown): string =>
    createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 8);

  // What can fail makes a new resource, and only a creation does fail. A rollback deletes that, and so needs no database.
  const target = [MIGRATIONS.at(-1)?.name, Stack.of(scope).resolve(props.database.environment)];
  const schema = new CustomResource(scope, `Schema${digest(target)}`, {
    resourceType: "Custom::PgRetentionSchema",
    serviceToken,
    properties,
  });

  const check = new CustomResource(scope, `Check${digest([props.files, mode])}`, {
    resourceType: CHECK_RESOURCE,
    serviceToken,
    properties: { ...properties, Mode: mode },
  });
  check.node.addDependency(schema);
  new CfnOutput(scope, "Check", { value: check.getAttString("Verdict") });
  return { schema, check };
}
