import { ArnFormat, Stack } from "aws-cdk-lib";
import { type IGrantable, PolicyStatement, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import type { IKey } from "aws-cdk-lib/aws-kms";
import type { Construct } from "constructs";

/** What it takes to send to an encrypted queue, and to receive from one. */
const QUEUE_ACTIONS = ["kms:Decrypt", "kms:GenerateDataKey"];

/** The CDK encrypts a log or a rule's dead letters without letting the service use the key. */
export function admitServices(scope: Construct, key: IKey, { events }: { events: boolean }): void {
  const stack = Stack.of(scope);
  // Not our own groups by name: the key's policy must be in place before they are.
  const logGroups = stack.formatArn({
    service: "logs",
    resource: "log-group",
    resourceName: "*",
    arnFormat: ArnFormat.COLON_RESOURCE_NAME,
  });
  const admit = (service: string, actions: string[], conditions?: Record<string, unknown>) =>
    key.addToResourcePolicy(
      new PolicyStatement({
        principals: [new ServicePrincipal(service)],
        actions,
        resources: ["*"],
        conditions,
      }),
    );
  admit(
    `logs.${stack.region}.amazonaws.com`,
    ["kms:Encrypt", "kms:Decrypt", "kms:ReEncrypt*", "kms:GenerateDataKey*", "kms:Describe*"],
    { ArnLike: { "kms:EncryptionContext:aws:logs:arn": logGroups } },
  );
  if (events) admit("events.amazonaws.com", QUEUE_ACTIONS);
}

/** In the grantee's own policy, so that the key may be imported or in another stack. */
export function grantQueueKey({ grantPrincipal }: IGrantable, key: IKey | undefined): void {
  if (!key) return;
  grantPrincipal.addToPrincipalPolicy(
    new PolicyStatement({ actions: QUEUE_ACTIONS, resources: [key.keyArn] }),
  );
}
