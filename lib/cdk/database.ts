import { readFileSync } from "node:fs";
import { Tokenization } from "aws-cdk-lib";
import {
  CfnSecurityGroupIngress,
  Connections,
  type ISecurityGroup,
  SecurityGroup,
} from "aws-cdk-lib/aws-ec2";
import type { IGrantable } from "aws-cdk-lib/aws-iam";
import type { FunctionOptions } from "aws-cdk-lib/aws-lambda";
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

    const description = "The functions of pg-retention";
    const securityGroups =
      props.securityGroups ?? (vpc && [new SecurityGroup(this, "Clients", { vpc, description })]);
    this.network = { vpc, vpcSubnets, securityGroups };
    this.connections = new Connections({ securityGroups });
    const [client] = securityGroups ?? [];
    // An imported proxy does not tell its security groups.
    if (client && server && "connections" in server) {
      this.#open(server.connections.securityGroups, client, port ?? POSTGRES_PORT);
    }

    const mode = tls === false ? "off" : ca ? "own-ca" : "verify";
    this.files = ca ? { [CA_FILE]: readFileSync(ca, "utf8") } : {};
    this.environment = {
      DATABASE_SECRET_ARN: secret?.secretArn,
      DATABASE_IAM_USER: iamUser,
      DATABASE_HOST: database.host ?? address?.host,
      DATABASE_PORT: port === undefined ? undefined : Tokenization.stringifyNumber(port),
      DATABASE_NAME: name,
      DATABASE_TLS: mode,
      ...(mode === "verify" && RDS_AUTHORITIES),
    };
  }

  grantLogin(grantee: IGrantable): void {
    const { server, secret, iamUser } = this.#access;
    if (iamUser) server?.grantConnect(grantee, iamUser);
    secret?.grantRead(grantee);
  }

  /**
   * Not `allowTo`, whose rules take their ids from the stage's name and may land in the database's own
   * stack. These stay here, where the migration can wait for them.
   */
  #open(servers: ISecurityGroup[], client: ISecurityGroup, port: number): void {
    servers.forEach(({ securityGroupId }, index) => {
      new CfnSecurityGroupIngress(this, `Ingress${index}`, {
        description: "pg-retention",
        groupId: securityGroupId,
        sourceSecurityGroupId: client.securityGroupId,
        ipProtocol: "tcp",
        fromPort: port,
        toPort: port,
      });
    });
  }
}

function addressOf(server: NonNullable<DatabaseAccess["server"]>): { host: string; port: number } {
  if ("dbProxyArn" in server) return { host: server.endpoint, port: POSTGRES_PORT };
  const { hostname, port } = "clusterEndpoint" in server ? server.clusterEndpoint : server.instanceEndpoint;
  return { host: hostname, port };
}
