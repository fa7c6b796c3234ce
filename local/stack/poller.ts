import { setTimeout as sleep } from "node:timers/promises";
import type { SQSBatchResponse, SQSEvent } from "aws-lambda";
import type { Outcome } from "../aws/lambda.ts";
import type { Message, Sqs } from "../aws/sqs.ts";
import { REGION } from "../offline.ts";
import type { LocalFunction } from "./function.ts";
import { nameOf, type Resource } from "./template.ts";

/** Lambda's recursive loop detection ends a chain of invocations at about this length. */
const MAX_HOPS = 16;
const POLL_MS = 50;

/** Lambda's event source mapping: feeds a function from a queue, and deletes what it handled. */
export class Poller {
  readonly queue: string;
  batchSize: number;
  concurrency: number;
  allowsLoops: boolean;
  /** Every message handed to the function, with the length of the chain that it ends. */
  readonly deliveries: { body: string; attempt: number; hops: number }[] = [];
  readonly #sqs: Sqs;
  readonly #target: LocalFunction;
  readonly #mapping: Resource<"AWS::Lambda::EventSourceMapping">;

  constructor(
    sqs: Sqs,
    mapping: Resource<"AWS::Lambda::EventSourceMapping">,
    target: LocalFunction,
    allowsLoops: boolean,
  ) {
    this.queue = nameOf(mapping.EventSourceArn);
    this.batchSize = mapping.BatchSize ?? 10;
    this.concurrency = mapping.ScalingConfig?.MaximumConcurrency ?? 1000;
    this.allowsLoops = allowsLoops;
    this.#sqs = sqs;
    this.#target = target;
    this.#mapping = mapping;
  }

  /**
   * Delivers messages until `sending` is over and the queue is empty. When all that is left is to wait for
   * a retry, the wait is skipped.
   */
  async drain(sending?: Promise<unknown>): Promise<void> {
    const running = new Set<Promise<unknown>>();
    const track = (work: Promise<unknown>): void => {
      const tracked: Promise<unknown> = work.then(() => running.delete(tracked));
      running.add(tracked);
    };
    if (sending) track(sending);
    for (;;) {
      const full = running.size >= this.concurrency;
      const idle = running.size === 0;
      const messages = full ? [] : await this.#sqs.receive(this.queue, this.batchSize);
      if (messages.length > 0) {
        track(this.#deliver(messages));
      } else if (!idle) {
        await Promise.race([...running, sleep(POLL_MS)]);
      } else if (!(await this.#skipWait())) {
        return;
      }
    }
  }

  /** Makes the message that is due first visible now. False if the queue is empty. */
  async #skipWait(): Promise<boolean> {
    const { ready, delayed, inflight } = await this.#sqs.contents(this.queue);
    const [next] = inflight.sort((a, b) => a.visibilityDeadline - b.visibilityDeadline);
    if (next && ready.length === 0) {
      const input = { ReceiptHandle: next.receiptHandle, VisibilityTimeout: 0 };
      await this.#sqs.call("ChangeMessageVisibility", this.queue, input);
    }
    return ready.length + delayed.length + inflight.length > 0;
  }

  async #deliver(messages: Message[]): Promise<void> {
    const hops = 1 + Math.max(...messages.map(hopsOf));
    if (hops > MAX_HOPS && !this.allowsLoops) return;
    for (const { Body, Attributes } of messages) {
      this.deliveries.push({ body: Body, attempt: Number(Attributes.ApproximateReceiveCount), hops });
    }
    const outcome = await this.#target.invoke(this.#event(messages), { trace: `Root=local;Lineage=${hops}` });
    for (const { ReceiptHandle } of this.#handled(messages, outcome)) {
      await this.#sqs.call("DeleteMessage", this.queue, { ReceiptHandle });
    }
  }

  #handled(messages: Message[], { failed, payload }: Outcome): Message[] {
    if (failed) return [];
    if (!this.#mapping.FunctionResponseTypes?.includes("ReportBatchItemFailures")) return messages;
    const failures = (payload as Partial<SQSBatchResponse> | undefined)?.batchItemFailures ?? [];
    const ids = failures.map(({ itemIdentifier }) => itemIdentifier);
    const allKnown = ids.every((id) => messages.some(({ MessageId }) => MessageId === id));
    return allKnown ? messages.filter(({ MessageId }) => !ids.includes(MessageId)) : [];
  }

  #event(messages: Message[]): SQSEvent {
    return {
      Records: messages.map(({ MessageId, ReceiptHandle, Body, MD5OfBody, Attributes }) => ({
        messageId: MessageId,
        receiptHandle: ReceiptHandle,
        body: Body,
        md5OfBody: MD5OfBody,
        attributes: Attributes,
        messageAttributes: {},
        eventSource: "aws:sqs",
        eventSourceARN: this.#mapping.EventSourceArn,
        awsRegion: REGION,
      })),
    };
  }
}

function hopsOf({ Attributes }: Message): number {
  return Number(Attributes.AWSTraceHeader?.match(/Lineage=(\d+)/)?.[1] ?? 0);
}
