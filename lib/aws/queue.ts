import { ChangeMessageVisibilityCommand } from "@aws-sdk/client-sqs";
import type { Queue } from "../run/message.ts";
import { callAws } from "../sdk/errors.ts";
import { inBatches, sendBatch, sqsClient } from "./sqs.ts";

export interface JobQueue extends Queue {
  /** Has a message that was received come back in `seconds`. */
  postpone(receiptHandle: string, seconds: number): Promise<void>;
}

export function sqsQueue(QueueUrl: string): JobQueue {
  const client = sqsClient(QueueUrl);
  return {
    send: (messages, delaySeconds) =>
      inBatches(
        messages.map((message) => JSON.stringify(message)),
        (bodies) => sendBatch(client, QueueUrl, bodies, delaySeconds),
      ),

    async postpone(ReceiptHandle, VisibilityTimeout) {
      const command = new ChangeMessageVisibilityCommand({ QueueUrl, ReceiptHandle, VisibilityTimeout });
      await callAws("set the time of a job's retry", () => client.send(command));
    },
  };
}
