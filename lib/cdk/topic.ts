import { RemovalPolicy, Stack } from "aws-cdk-lib";
import { PolicyStatement, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import { Key } from "aws-cdk-lib/aws-kms";
import { Topic } from "aws-cdk-lib/aws-sns";
import type { Construct } from "constructs";

export function createAlarmTopic(scope: Construct): Topic {
  const cloudWatch = new ServicePrincipal("cloudwatch.amazonaws.com");

  // CloudWatch cannot publish to a topic under the key that AWS manages.
  const masterKey = new Key(scope, "AlarmKey", {
    description: "Encrypts pg-retention's alarm topic",
    enableKeyRotation: true,
    removalPolicy: RemovalPolicy.DESTROY,
  });
  masterKey.grant(cloudWatch, "kms:Decrypt", "kms:GenerateDataKey*");

  // `enforceSSL` replaces the default policy, which is what would have let the alarms in.
  const topic = new Topic(scope, "AlarmTopic", { masterKey, enforceSSL: true });
  topic.addToResourcePolicy(
    new PolicyStatement({
      principals: [cloudWatch],
      actions: ["sns:Publish"],
      resources: [topic.topicArn],
      conditions: { StringEquals: { "aws:SourceAccount": Stack.of(scope).account } },
    }),
  );
  return topic;
}
