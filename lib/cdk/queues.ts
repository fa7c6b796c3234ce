import { Duration } from "aws-cdk-lib";
import { type IQueue, Queue, QueueEncryption } from "aws-cdk-lib/aws-sqs";
import type { Construct } from "constructs";
import { MAX_ATTEMPTS } from "../run/worker/delays.ts";
import { acknowledge } from "./acknowledge.ts";
import type { RetentionProps } from "./props.ts";

export interface Queues {
  queue: IQueue;
  deadLetterQueue: IQueue;
  failedRequestQueue: IQueue;
}

export function createQueues(
  scope: Construct,
  consumerTimeout: Duration,
  { encryptionKey, removalPolicy }: RetentionProps,
): Queues {
  const encryption = encryptionKey ? QueueEncryption.KMS : QueueEncryption.SQS_MANAGED;
  const secured = { encryption, encryptionMasterKey: encryptionKey, enforceSSL: true };
  const lasting = { ...secured, retentionPeriod: Duration.days(14), removalPolicy };

  const deadLetterQueue = new Queue(scope, "DeadLetters", lasting);
  const queue = new Queue(scope, "Jobs", {
    ...secured,
    // A message keeps its age when it moves, so time spent here is lost to the dead-letter queue.
    retentionPeriod: Duration.days(4),
    // The multiple that AWS advises for a Lambda consumer.
    visibilityTimeout: Duration.seconds(6 * consumerTimeout.toSeconds()),
    deadLetterQueue: { queue: deadLetterQueue, maxReceiveCount: MAX_ATTEMPTS },
  });

  // Apart from the dead jobs, because a message that SQS did not move itself breaks the console's redrive.
  const failedRequestQueue = new Queue(scope, "FailedRequests", lasting);
  acknowledge(failedRequestQueue, { SQS3: "This queue is itself where failed requests end." });
  return { queue, deadLetterQueue, failedRequestQueue };
}
