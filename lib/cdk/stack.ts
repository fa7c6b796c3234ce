import { CfnOutput, type Stack } from "aws-cdk-lib";
import { EmailSubscription } from "aws-cdk-lib/aws-sns-subscriptions";
import type { RetentionProps } from "./props.ts";
import { Retention } from "./retention.ts";

/** Makes `stack` a deployment, whose outputs are the names that an operator needs. */
export function deployIn(stack: Stack, props: RetentionProps, alarmEmail?: string): Retention {
  const retention = new Retention(stack, "Retention", props);
  if (alarmEmail) retention.alarmTopic.addSubscription(new EmailSubscription(alarmEmail));

  const outputs = {
    ProducerName: retention.producer.functionName,
    OnDemandArn: retention.onDemand.functionArn,
    ...(retention.erasure && { ErasureArn: retention.erasure.functionArn }),
    StatsUrl: retention.statsUrl.url,
    DeadLetterQueueUrl: retention.deadLetterQueue.queueUrl,
    AlarmTopicArn: retention.alarmTopic.topicArn,
    DashboardName: retention.dashboard.dashboardName,
  };
  for (const [name, value] of Object.entries(outputs)) new CfnOutput(stack, name, { value });
  return retention;
}
