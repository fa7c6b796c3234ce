import { createHash } from "node:crypto";
import { cpSync, existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { type Duration, RemovalPolicy, Stack, Stage } from "aws-cdk-lib";
import {
  type IRole,
  Policy,
  PolicyDocument,
  PolicyStatement,
  Role,
  ServicePrincipal,
} from "aws-cdk-lib/aws-iam";
import {
  Architecture,
  Code,
  type FunctionOptions,
  Function as Lambda,
  Runtime,
} from "aws-cdk-lib/aws-lambda";
import { LogGroup, RetentionDays } from "aws-cdk-lib/aws-logs";
import type { ISecret } from "aws-cdk-lib/aws-secretsmanager";
import { Construct } from "constructs";
import type { Environment } from "../aws/environment.ts";
import { refused } from "../core/errors.ts";
import { acknowledge } from "./acknowledge.ts";
import { type DatabaseLink, grantRead, idOf } from "./database.ts";
import type { FunctionName, RetentionProps } from "./props.ts";

/** The same place seen from lib/cdk and from dist/cdk. */
const BUNDLES = fileURLToPath(new URL("../../dist/lambdas/", import.meta.url));

/** What the user decides for all the functions. */
export type Platform = Pick<
  RetentionProps,
  "functions" | "providerRole" | "logRetention" | "encryptionKey" | "removalPolicy"
>;

type LambdaOption =
  "description" | "onFailure" | "maxEventAge" | "recursiveLoop" | "reservedConcurrentExecutions";

export interface HandlerProps extends Pick<FunctionOptions, LambdaOption> {
  bundle: FunctionName;
  timeout: Duration;
  deploymentName: string;
  database: DatabaseLink;
  platform: Platform;
  environment?: Environment;
  variables?: Readonly<Record<string, string>>;
  handlerArns?: string;
  storeSecret?: ISecret;
  /** The text of files to put beside the code, by name. */
  files?: Record<string, string>;
}

/** One of the prebuilt functions, with a role that may log in to the database and write its own log. */
export class Handler extends Construct {
  readonly function: Lambda;
  readonly role: IRole;

  constructor(scope: Construct, id: string, props: HandlerProps) {
    super(scope, id);
    const {
      bundle,
      deploymentName,
      database,
      platform,
      environment,
      variables,
      handlerArns,
      storeSecret,
      files,
      ...options
    } = props;
    const {
      memorySize = 512,
      timeout = props.timeout,
      tracing,
      role: given,
    } = platform.functions?.[bundle] ?? {};
    const inVpc = database.network.vpc !== undefined;
    const { role, logGroup } = roleAndLog(this, platform, given, inVpc);
    database.grantLogin(role);
    if (storeSecret) grantRead(role, storeSecret);

    const settings = {
      POWERTOOLS_SERVICE_NAME: deploymentName,
      ...(variables && { POLICY_VARIABLES: Stack.of(this).toJsonString(variables) }),
      ...(handlerArns && { HANDLER_ARNS: handlerArns }),
      ...(storeSecret && { STORE_SECRET_ARN: idOf(this, storeSecret) }),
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
      memorySize,
      timeout,
      tracing,
      handler: "index.handler",
      code: this.#code(bundle, { ...database.files, ...files }),
      environment: Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== undefined)),
    });
    acknowledge(this.function, { L1: "The bundles are built for, and tested on, Node.js 24." });
    if (given && inVpc) this.allow("Network", [networkStatement()], NETWORK_REASON);
    if (!given && tracing) acknowledge(role, { "IAM5[Resource::*]": "X-Ray's actions take no resource." });
  }

  /** Allows what takes a wildcard, in a policy that exists before the function does. */
  allow(id: string, statements: PolicyStatement[], reason: string): void {
    const policy = new Policy(this.role.node.scope === this ? this.role : this, id, { statements });
    this.role.attachInlinePolicy(policy);
    this.function.node.addDependency(policy);
    acknowledge(policy, { IAM5: reason });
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
export function roleAndLog(
  scope: Construct,
  {
    logRetention = RetentionDays.THREE_MONTHS,
    removalPolicy = RemovalPolicy.DESTROY,
    encryptionKey,
  }: Platform,
  given: IRole | undefined,
  inVpc = false,
): { role: IRole; logGroup: LogGroup } {
  const logGroup = new LogGroup(scope, "Log", { retention: logRetention, removalPolicy, encryptionKey });
  const role = given ?? newRole(scope, inVpc);
  logGroup.grantWrite(role);
  return { role, logGroup };
}

function newRole(scope: Construct, inVpc: boolean): Role {
  const role = new Role(scope, "Role", {
    assumedBy: new ServicePrincipal("lambda.amazonaws.com"),
    // Part of the role itself, so that Lambda can still remove its interfaces when the stack is deleted.
    inlinePolicies: inVpc ? { network: new PolicyDocument({ statements: [networkStatement()] }) } : undefined,
  });
  if (inVpc) acknowledge(role, { "IAM5[Resource::*]": NETWORK_REASON });
  return role;
}

const NETWORK_REASON = "Lambda requires its network interface actions on every resource.";

function networkStatement(): PolicyStatement {
  const actions = [
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:AssignPrivateIpAddresses",
    "ec2:UnassignPrivateIpAddresses",
  ];
  return new PolicyStatement({ actions, resources: ["*"] });
}
