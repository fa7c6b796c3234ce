import {
  ChangeMessageVisibilityBatchCommand,
  DeleteMessageBatchCommand,
  ListDeadLetterSourceQueuesCommand,
  ReceiveMessageCommand,
  type SQSClient,
} from "@aws-sdk/client-sqs";
import { RetentionError, refused } from "../core/errors.ts";
import type { JobMessage } from "../run/message.ts";
import { parseJobMessage } from "../run/message.ts";
import { callAws } from "../sdk/errors.ts";
import { BATCH_SIZE, inBatches, requestBatch, sendBatch, sqsClient } from "./sqs.ts";

export interface DeadLetters {
  deadLetterQueueUrl: string;
  /** Where a redrive sends jobs. Default: the one queue whose dead letters these are. */
  queueUrl?: string;
  /** Only these policies' jobs. */
  policies?: string[];
}

export interface DeadJob {
  messageId: string;
  /** When it was first queued, in ISO 8601. */
  queuedAt: string;
  /** Absent where the message is not a job. */
  job?: JobMessage;
  /** Why the message is not a job, or the job's last error once `withLastErrors` has added it. */
  error?: string;
}

interface Received {
  dead: DeadJob;
  body: string;
  receiptHandle: string;
}

/** SQS shows a message only by hiding it. Should this process die, they come back after so long. */
const HIDDEN_SECONDS = 300;

/** The jobs in the dead-letter queue, oldest first. They stay in it. */
export async function listDeadJobs({ deadLetterQueueUrl, policies }: DeadLetters): Promise<DeadJob[]> {
  return withMessages(sqsClient(deadLetterQueueUrl), deadLetterQueueUrl, async (held) =>
    [...held.values()]
      .map(({ dead }) => dead)
      .filter((dead) => isSelected(dead, policies))
      .sort((a, b) => a.queuedAt.localeCompare(b.queuedAt)),
  );
}

/**
 * Sends dead jobs back to the job queue. Messages that are not jobs would only fail again, so they are
 * `left`, as are other policies' jobs.
 */
export async function redriveDeadJobs(options: DeadLetters): Promise<{ redriven: number; left: number }> {
  const { deadLetterQueueUrl: QueueUrl, policies } = options;
  const client = sqsClient(QueueUrl);
  const destination = options.queueUrl ?? (await sourceOf(client, QueueUrl));

  return withMessages(client, QueueUrl, async (held) => {
    const chosen = [...held.values()].filter(({ dead }) => dead.job && isSelected(dead, policies));
    await inBatches(chosen, async (batch) => {
      // Sent before it is deleted: a job may run twice, but must not be lost.
      const bodies = batch.map(({ body }) => body);
      await sendBatch(client, destination, bodies);
      await requestBatch(`delete from ${QueueUrl}`, batch.map(receipt), (Entries) =>
        client.send(new DeleteMessageBatchCommand({ QueueUrl, Entries })),
      );
      for (const { dead } of batch) held.delete(dead.messageId);
    });
    return { redriven: chosen.length, left: held.size };
  });
}

const isSelected = ({ job }: DeadJob, policies: string[] = []): boolean =>
  policies.length === 0 || (job !== undefined && policies.includes(job.policy));

const receipt = ({ receiptHandle }: Received) => ({ ReceiptHandle: receiptHandle });

/**
 * Receives the whole queue before `work` starts, so that a job that fails again at once is not redriven
 * in a circle. What `work` leaves in the map is put back.
 */
async function withMessages<T>(
  client: SQSClient,
  QueueUrl: string,
  work: (held: Map<string, Received>) => Promise<T>,
): Promise<T> {
  const held = new Map<string, Received>();
  try {
    let before: number;
    do {
      before = held.size;
      for (const message of await receive(client, QueueUrl)) held.set(message.dead.messageId, message);
    } while (held.size > before);
    return await work(held);
  } finally {
    await inBatches([...held.values()], (batch) =>
      requestBatch(
        `put messages back in ${QueueUrl}`,
        batch.map((message) => ({ ...receipt(message), VisibilityTimeout: 0 })),
        (Entries) => client.send(new ChangeMessageVisibilityBatchCommand({ QueueUrl, Entries })),
      ),
    );
  }
}

async function receive(client: SQSClient, QueueUrl: string): Promise<Received[]> {
  const command = new ReceiveMessageCommand({
    QueueUrl,
    MaxNumberOfMessages: BATCH_SIZE,
    VisibilityTimeout: HIDDEN_SECONDS,
    // A short poll asks only some of SQS's servers, and can find a queue empty that is not.
    WaitTimeSeconds: 1,
    MessageSystemAttributeNames: ["SentTimestamp"],
  });
  const { Messages = [] } = await callAws(`read ${QueueUrl}`, () => client.send(command));
  return Messages.map(({ MessageId = "", ReceiptHandle = "", Body = "", Attributes }) => ({
    dead: {
      messageId: MessageId,
      queuedAt: new Date(Number(Attributes?.SentTimestamp)).toISOString(),
      ...readJob(Body),
    },
    body: Body,
    receiptHandle: ReceiptHandle,
  }));
}

function readJob(body: string): Pick<DeadJob, "job" | "error"> {
  try {
    return { job: parseJobMessage(body) };
  } catch (error) {
    if (error instanceof RetentionError) return { error: error.message };
    throw error;
  }
}

async function sourceOf(client: SQSClient, QueueUrl: string): Promise<string> {
  const { queueUrls = [] } = await callAws(`find the queue that feeds ${QueueUrl}`, () =>
    client.send(new ListDeadLetterSourceQueuesCommand({ QueueUrl })),
  );
  const [source] = queueUrls;
  if (source && queueUrls.length === 1) return source;
  throw refused(
    `${QueueUrl} is the dead-letter queue of ${queueUrls.length} queues. Name the one to send the jobs to.`,
  );
}
