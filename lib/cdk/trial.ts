import { CfnOutput, Duration, RemovalPolicy, type Stack } from "aws-cdk-lib";
import * as ec2 from "aws-cdk-lib/aws-ec2";
import * as rds from "aws-cdk-lib/aws-rds";
import type { PolicyFile } from "../policy/types.ts";
import { acknowledge } from "./acknowledge.ts";
import { consumerPermissions } from "./permissions.ts";
import { readPolicies } from "./policies.ts";
import type { ScheduleMode } from "./props.ts";
import { deployIn } from "./stack.ts";

export interface TrialOptions {
  policies: string;
  variables?: Record<string, string>;
  schedule?: ScheduleMode;
  alarmEmail?: string;
}

/** A deployment with a small database of its own, in a VPC with no way in or out. Nothing outlives the stack. */
export function deployTrial(stack: Stack, { policies, variables, schedule, alarmEmail }: TrialOptions): void {
  const vpc = new ec2.Vpc(stack, "Vpc", {
    maxAzs: 2,
    subnetConfiguration: [{ name: "Private", subnetType: ec2.SubnetType.PRIVATE_ISOLATED }],
    gatewayEndpoints: { S3: { service: ec2.GatewayVpcEndpointAwsService.S3 } },
    restrictDefaultSecurityGroup: false,
  });
  acknowledge(vpc, { VPC7: "A trial's VPC has no route to anywhere else." });

  // An interface endpoint is paid for in each zone.
  const oneZone = { subnets: vpc.isolatedSubnets.slice(0, 1) };
  const clients = new ec2.SecurityGroup(stack, "Clients", { vpc });
  const endpoints = new ec2.SecurityGroup(stack, "Endpoints", { vpc });
  endpoints.addIngressRule(clients, ec2.Port.HTTPS);
  for (const service of servicesFor(readPolicies({ policies, variables }))) {
    vpc.addInterfaceEndpoint(service.shortName, {
      service,
      subnets: oneZone,
      securityGroups: [endpoints],
      open: false,
    });
  }

  const server = new rds.DatabaseInstance(stack, "Database", {
    vpc,
    vpcSubnets: { subnets: vpc.isolatedSubnets },
    engine: rds.DatabaseInstanceEngine.postgres({ version: rds.PostgresEngineVersion.VER_17 }),
    instanceType: ec2.InstanceType.of(ec2.InstanceClass.T4G, ec2.InstanceSize.MICRO),
    allocatedStorage: 20,
    storageType: rds.StorageType.GP3,
    storageEncrypted: true,
    databaseName: "trial",
    backupRetention: Duration.days(1),
    removalPolicy: RemovalPolicy.DESTROY,
  });
  acknowledge(server, {
    RDS3: "A trial needs no standby.",
    RDS10: "A trial is meant to be deleted.",
    RDS11: "Another port would add nothing: only its own security groups may connect.",
    SMG4: "A trial ends before its password would be rotated.",
  });

  server.connections.allowDefaultPortFrom(clients);

  const database = { server, secret: server.secret };
  const network = { vpc, vpcSubnets: oneZone, securityGroups: [clients] };
  deployIn(stack, { policies, variables, schedule, database, ...network }, alarmEmail).node.addDependency(
    vpc,
    endpoints,
  );
  new CfnOutput(stack, "ClientSecurityGroup", { value: clients.securityGroupId });
}

function servicesFor(file: PolicyFile): ec2.InterfaceVpcEndpointAwsService[] {
  const { SQS, SECRETS_MANAGER, REKOGNITION } = ec2.InterfaceVpcEndpointAwsService;
  const usesRekognition = consumerPermissions(file).some(({ service }) => service === "rekognition");
  return usesRekognition ? [SQS, SECRETS_MANAGER, REKOGNITION] : [SQS, SECRETS_MANAGER];
}
