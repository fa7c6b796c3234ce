import { createHash } from "node:crypto";
import { cpSync, existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { type Duration, RemovalPolicy, Stack, Stage } from "aws-cdk-lib";
import { PolicyDocument, PolicyStatement, Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import {
  Architecture,
  Code,
  type FunctionOptions,
  Function as Lambda,
  Runtime,
} from "aws-cdk-lib/aws-lambda";
import { LogGroup, RetentionDays } from "aws-cdk-lib/aws-logs";
import { Construct } from "constructs";
import type { Environment } from "../aws/environment.ts";
import { refused } from "../core/errors.ts";
import { acknowledge } from "./acknowledge.ts";
import type { DatabaseLink } from "./database.ts";

/** The same place seen from lib/cdk and from dist/cdk. */
const BUNDLES = fileURLToPath(new URL("../../dist/lambdas/", import.meta.url));

export interface HandlerProps extends Pick<FunctionOptions, "description" | "onFailure" | "recursiveLoop"> {
  bundle: "producer" | "consumer" | "stats" | "migrate";
  timeout: Duration;
  deploymentName: string;
  database: DatabaseLink;
  logRetention: RetentionDays | undefined;
  environment?: Environment;
  variables?: Readonly<Record<string, string>>;
  handlerArns?: string;
  /** The text of files to put beside the code, by name. */
  files?: Record<string, string>;
}

/** One of the prebuilt functions, with a role that may log in to the database and write its own log. */
export class Handler extends Construct {
  readonly function: Lambda;
  readonly role: Role;

  constructor(scope: Construct, id: string, props: HandlerProps) {
    super(scope, id);
    const {
      bundle,
      deploymentName,
      database,
      logRetention,
      environment,
      variables,
      handlerArns,
      files,
      ...options
    } = props;
    const { role, logGroup } = roleAndLog(this, logRetention, database.network.vpc !== undefined);
    database.grantLogin(role);

    const settings = {
      POWERTOOLS_SERVICE_NAME: deploymentName,
      ...(variables && { POLICY_VARIABLES: Stack.of(this).toJsonString(variables) }),
      ...(handlerArns && { HANDLER_ARNS: handlerArns }),
      ...database.environment,
      ...environment,
    };
    this.role = role;
    this.function = new Lambda(this, "Function", {
      ...options,
      ...database.network,
      role,
      logGroup,
      runtime: Runtime.NODEJS_24_X,
      architecture: Architecture.ARM_64,
      memorySize: 512,
      handler: "index.handler",
      code: this.#code(bundle, { ...database.files, ...files }),
      environment: Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== undefined)),
    });
    acknowledge(this.function, { L1: "The bundles are built for, and tested on, Node.js 24." });
  }

  #code(bundle: string, files: Record<string, string>): Code {
    const source = join(BUNDLES, bundle);
    if (!existsSync(source)) throw refused(`${source} is missing. Run "npm run build".`);

    // Named by content, because the CDK remembers an asset's hash by its path.
    const hash = createHash("sha256").update(JSON.stringify(files)).digest("hex").slice(0, 16);
    const folder = join(Stage.of(this)?.assetOutdir ?? "cdk.out", `pg-retention-${bundle}-${hash}`);
    cpSync(source, folder, { recursive: true });
    for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
    return Code.fromAsset(folder);
  }
}

/** In place of AWS's managed policies, which allow writing to every log group. */
export function roleAndLog(scope: Construct, retention = RetentionDays.THREE_MONTHS, inVpc = false) {
  const logGroup = new LogGroup(scope, "Log", { retention, removalPolicy: RemovalPolicy.DESTROY });
  const role = new Role(scope, "Role", {
    assumedBy: new ServicePrincipal("lambda.amazonaws.com"),
    // Part of the role itself, so that Lambda can still remove its interfaces when the stack is deleted.
    inlinePolicies: inVpc ? { network: networkPolicy() } : undefined,
  });
  logGroup.grantWrite(role);
  if (inVpc) {
    acknowledge(role, {
      "IAM5[Resource::*]": "Lambda requires its network interface actions on every resource.",
    });
  }
  return { role, logGroup };
}

function networkPolicy(): PolicyDocument {
  const actions = [
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:AssignPrivateIpAddresses",
    "ec2:UnassignPrivateIpAddresses",
  ];
  return new PolicyDocument({ statements: [new PolicyStatement({ actions, resources: ["*"] })] });
}
