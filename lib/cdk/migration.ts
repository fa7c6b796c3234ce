import { CustomResource, Duration, Stack } from "aws-cdk-lib";
import type { CfnFunction } from "aws-cdk-lib/aws-lambda";
import { Provider } from "aws-cdk-lib/custom-resources";
import { Construct } from "constructs";
import { acknowledge } from "./acknowledge.ts";
import { Handler, type HandlerProps, roleAndLog } from "./handler.ts";

/** Migrates the `retention` schema during a deployment, which fails if the database is out of reach. */
export function createMigration(
  scope: Construct,
  props: Pick<HandlerProps, "deploymentName" | "database" | "logRetention">,
  subscribersMigratedTo: string | undefined,
): CustomResource {
  const migrate = new Handler(scope, "Migrate", {
    ...props,
    bundle: "migrate",
    description: "pg-retention: creates and upgrades the retention schema",
    timeout: Duration.minutes(10),
    environment: { SUBSCRIBERS_MIGRATED_TO: subscribersMigratedTo },
  }).function;

  // The provider answers CloudFormation from outside the VPC, so that a subnet with no way out cannot hang it.
  const framework = new Construct(scope, "Migrator");
  const { role, logGroup } = roleAndLog(framework, props.logRetention);
  const provider = new Provider(framework, "Provider", {
    onEventHandler: migrate,
    frameworkOnEventRole: role,
    logGroup,
  });
  acknowledge(framework, {
    IAM5: "The CDK's provider may invoke every version of the one function.",
    L1: "The CDK chooses its provider's runtime.",
  });

  return new CustomResource(scope, "Schema", {
    resourceType: "Custom::PgRetentionSchema",
    serviceToken: provider.serviceToken,
    // Unread: a change in either is what makes CloudFormation run the migration again.
    properties: {
      Code: Stack.of(scope).toJsonString((migrate.node.defaultChild as CfnFunction).code),
      Database: props.database.environment,
    },
  });
}
