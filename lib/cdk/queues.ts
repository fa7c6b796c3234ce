import { Duration } from "aws-cdk-lib";
import { type IQueue, Queue, QueueEncryption } from "aws-cdk-lib/aws-sqs";
import type { Construct } from "constructs";
import { MAX_ATTEMPTS } from "../worker/retry.ts";
import { acknowledge } from "./acknowledge.ts";

export interface Queues {
  queue: IQueue;
  deadLetterQueue: IQueue;
  failedRequestQueue: IQueue;
}

export function createQueues(scope: Construct, consumerTimeout: Duration): Queues {
  const secured = { encryption: QueueEncryption.SQS_MANAGED, enforceSSL: true };
  const retentionPeriod = Duration.days(14);

  const deadLetterQueue = new Queue(scope, "DeadLetters", { ...secured, retentionPeriod });
  const queue = new Queue(scope, "Jobs", {
    ...secured,
    // A message keeps its age when it moves, so time spent here is lost to the dead-letter queue.
    retentionPeriod: Duration.days(4),
    // The multiple that AWS advises for a Lambda consumer.
    visibilityTimeout: Duration.seconds(6 * consumerTimeout.toSeconds()),
    deadLetterQueue: { queue: deadLetterQueue, maxReceiveCount: MAX_ATTEMPTS },
  });

  // Apart from the dead jobs, because a message that SQS did not move itself breaks the console's redrive.
  const failedRequestQueue = new Queue(scope, "FailedRequests", { ...secured, retentionPeriod });
  acknowledge(failedRequestQueue, { SQS3: "This queue is itself where failed requests end." });
  return { queue, deadLetterQueue, failedRequestQueue };
}
