import { readFileSync } from "node:fs";
import { Arn, CfnCondition, Fn, Stack, Token, Tokenization } from "aws-cdk-lib";
import {
  CfnSecurityGroupEgress,
  CfnSecurityGroupIngress,
  Connections,
  type ISecurityGroup,
  type IVpc,
  SecurityGroup,
} from "aws-cdk-lib/aws-ec2";
import { type IRole, PolicyStatement } from "aws-cdk-lib/aws-iam";
import type { FunctionOptions } from "aws-cdk-lib/aws-lambda";
import type { ISecret } from "aws-cdk-lib/aws-secretsmanager";
import { Construct } from "constructs";
import { CA_FILE, type Environment } from "../aws/environment.ts";
import type { DatabaseAccess, RetentionProps } from "./props.ts";

const POSTGRES_PORT = 5432;

/** Since Node.js 20, Lambda trusts the RDS authorities only when told where it keeps them. */
const RDS_AUTHORITIES = { NODE_EXTRA_CA_CERTS: "/var/runtime/ca-cert.pem" };

/** All that a function needs to reach the database: a network path, settings and a login. */
export class DatabaseLink extends Construct {
  readonly network: Pick<FunctionOptions, "vpc" | "vpcSubnets" | "securityGroups">;
  readonly connections: Connections;
  readonly environment: Environment;
  readonly files: Record<string, string>;
  readonly #access: DatabaseAccess;

  constructor(scope: Construct, id: string, { database, vpc, vpcSubnets, ...props }: RetentionProps) {
    super(scope, id);
    this.#access = database;
    const { server, secret, iamUser, name, ca, tls } = database;
    const address = server && addressOf(server);
    const port = database.port ?? address?.port;

    // An imported proxy does not tell its security groups.
    const servers = server && "connections" in server ? server.connections.securityGroups : [];
    const securityGroups = vpc && this.#groups(vpc, props.securityGroups, servers, port ?? POSTGRES_PORT);
    this.network = { vpc, vpcSubnets, securityGroups };
    this.connections = new Connections({ securityGroups });

    const mode = tls === false ? "off" : ca ? "own-ca" : "verify";
    this.files = ca ? { [CA_FILE]: readFileSync(ca, "utf8") } : {};
    this.environment = {
      DATABASE_SECRET_ARN: secret && idOf(this, secret),
      DATABASE_IAM_USER: iamUser,
      DATABASE_HOST: database.host ?? address?.host,
      DATABASE_PORT: port === undefined ? undefined : Tokenization.stringifyNumber(port),
      DATABASE_NAME: name,
      DATABASE_TLS: mode,
      ...(mode === "verify" && RDS_AUTHORITIES),
    };
  }

  grantLogin(role: IRole): void {
    const { server, secret, iamUser } = this.#access;
    if (iamUser) server?.grantConnect(role, iamUser);
    if (secret) grantRead(role, secret);
  }

  /**
   * The way to `servers` is opened for a group of our own. A given group may have the same rule already,
   * and EC2 keeps only one: removing ours would cut off whoever else relies on it.
   */
  #groups(vpc: IVpc, given: ISecurityGroup[] | undefined, servers: ISecurityGroup[], port: number) {
    if (given && servers.length === 0) return given;
    const description = "The functions of pg-retention";
    const own = new SecurityGroup(this, "Clients", { vpc, description, allowAllOutbound: !given });

    // Not `allowTo`, whose rules take their ids from the stage's name and may land in the database's own
    // stack. These stay here, where the migration can wait for them.
    const rule = { description: "pg-retention", ipProtocol: "tcp", fromPort: port, toPort: port };
    const client = own.securityGroupId;
    servers.forEach(({ securityGroupId: server }, index) => {
      const ingress = { ...rule, groupId: server, sourceSecurityGroupId: client };
      const egress = { ...rule, groupId: client, destinationSecurityGroupId: server };
      new CfnSecurityGroupIngress(this, `Ingress${index}`, ingress);
      if (given) new CfnSecurityGroupEgress(this, `Egress${index}`, egress);
    });
    return [own, ...(given ?? [])];
  }
}

/**
 * Not `secret.grantRead`, which allows the use of the key only in the key's own policy. That does nothing
 * for an imported key, and makes a cycle with one in another stack.
 */
export function grantRead(role: IRole, { secretArn, secretFullArn, encryptionKey, env }: ISecret): void {
  const resources = [secretFullArn ?? `${secretArn}-??????`];
  role.addToPrincipalPolicy(new PolicyStatement({ actions: ["secretsmanager:GetSecretValue"], resources }));
  if (!encryptionKey) return;
  role.addToPrincipalPolicy(
    new PolicyStatement({
      actions: ["kms:Decrypt"],
      resources: [encryptionKey.keyArn],
      conditions: { StringEquals: { "kms:ViaService": `secretsmanager.${env.region}.amazonaws.com` } },
    }),
  );
}

/** Secrets Manager takes a partial ARN that ends like `db-secret` for a complete one, so a name is safer. */
export function idOf(scope: Construct, { secretFullArn, secretArn, env }: ISecret): string {
  if (secretFullArn) return secretFullArn;
  // Not `secretName`, from which the CDK cuts such an ending as well.
  const name = Arn.extractResourceName(secretArn, "secret");
  const { account, region } = Stack.of(scope);
  if (env.account === account && env.region === region) return name;
  if (!Token.isUnresolved(`${env.account} ${env.region} ${account} ${region}`)) return secretArn;
  const isHere = new CfnCondition(scope, "SecretIsHere", {
    expression: Fn.conditionAnd(
      Fn.conditionEquals(env.account, account),
      Fn.conditionEquals(env.region, region),
    ),
  });
  return Fn.conditionIf(isHere.logicalId, name, secretArn).toString();
}

function addressOf(server: NonNullable<DatabaseAccess["server"]>): { host: string; port: number } {
  if ("dbProxyArn" in server) return { host: server.endpoint, port: POSTGRES_PORT };
  const { hostname, port } = "clusterEndpoint" in server ? server.clusterEndpoint : server.instanceEndpoint;
  return { host: hostname, port };
}
