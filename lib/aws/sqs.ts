import { setTimeout as sleep } from "node:timers/promises";
import { type BatchResultErrorEntry, SendMessageBatchCommand, SQSClient } from "@aws-sdk/client-sqs";
import { awsRefusal, callAws } from "../sdk/errors.ts";
import { regionOf, TIMEOUTS } from "../sdk/settings.ts";

export const BATCH_SIZE = 10;
const PARALLEL_REQUESTS = 8;
const RESEND_DELAYS_MS = [100, 400, 1_600];

export const sqsClient = (queueUrl: string): SQSClient =>
  new SQSClient({ ...TIMEOUTS, region: regionOf(queueUrl), useQueueUrlAsEndpoint: false });

/** Hands `items` to `work` ten at a time. After a failure it starts no more, and waits for those under way. */
export async function inBatches<T>(items: T[], work: (batch: T[]) => Promise<void>): Promise<void> {
  const failures: unknown[] = [];
  let next = 0;
  async function worker(): Promise<void> {
    while (next < items.length && failures.length === 0) {
      next += BATCH_SIZE;
      await work(items.slice(next - BATCH_SIZE, next)).catch((error: unknown) => failures.push(error));
    }
  }
  await Promise.all(Array.from({ length: PARALLEL_REQUESTS }, worker));
  if (failures.length > 0) throw failures[0];
}

/** Makes a batch request. Its entries can fail inside a 200, and the SDK does not send those again. */
export async function requestBatch<Entry>(
  doing: string,
  entries: Entry[],
  request: (entries: (Entry & { Id: string })[]) => Promise<{ Failed?: BatchResultErrorEntry[] }>,
): Promise<void> {
  let pending = entries.map((entry, index) => ({ ...entry, Id: String(index) }));
  for (let attempt = 0; ; attempt++) {
    const { Failed: failed = [] } = await callAws(doing, () => request(pending));
    const worst = failed.find((entry) => entry.SenderFault) ?? failed[0];
    if (!worst) return;

    const delay = RESEND_DELAYS_MS[attempt];
    if (worst.SenderFault || delay === undefined) {
      throw awsRefusal(doing, worst.Code ?? "UnknownError", worst.SenderFault ? 400 : 500);
    }
    pending = pending.filter(({ Id }) => failed.some((entry) => entry.Id === Id));
    await sleep(delay);
  }
}

export function sendBatch(
  client: SQSClient,
  QueueUrl: string,
  bodies: string[],
  delaySeconds?: number,
): Promise<void> {
  return requestBatch(
    `send jobs to ${QueueUrl}`,
    bodies.map((MessageBody) => ({ MessageBody, DelaySeconds: delaySeconds || undefined })),
    (Entries) => client.send(new SendMessageBatchCommand({ QueueUrl, Entries })),
  );
}
