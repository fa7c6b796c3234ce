import type { SQSRecordAttributes } from "aws-lambda";
import { buildApp } from "fauxqs";
import { ACCOUNT, REGION } from "../offline.ts";
import {
  AwsError,
  arn,
  json,
  type Operation,
  type Reply,
  type Request,
  refuseInJson,
  type Service,
  targetOf,
} from "./service.ts";

export interface Message {
  MessageId: string;
  ReceiptHandle: string;
  Body: string;
  MD5OfBody: string;
  Attributes: SQSRecordAttributes;
}

/** A queue's messages, seen without receiving them. */
export interface Contents {
  ready: { body: string }[];
  delayed: { body: string }[];
  inflight: { message: { body: string }; receiptHandle: string; visibilityDeadline: number }[];
}

const nameIn = (url = ""): string => url.replace(/^.*\//, "");

/** fauxqs, with what it lacks: redrive out of a DLQ, and the trace header that counts a message's hops. */
export class Sqs implements Service {
  readonly refuse = refuseInJson;
  /** Set it where a test should not wait. The record of the call still has the delay. */
  skipsDelays = false;
  readonly #fauxqs = buildApp({ logger: false });
  readonly #listening = this.#fauxqs.listen({ host: "127.0.0.1", port: 0 });
  readonly #endpoint: string;
  /** By message id: the queue that it was sent to, and its sender's trace header. */
  readonly #sent = new Map<string, { queue: string; trace?: string }>();

  constructor(endpoint: string) {
    this.#endpoint = endpoint;
  }

  /** On our endpoint, since a client may take a queue's URL for the address to call. */
  url(queue: string): string {
    return `${this.#endpoint}/${ACCOUNT}/${queue}`;
  }

  async createQueue(
    name: string,
    attributes: Record<string, string> = {},
  ): Promise<{ url: string; arn: string }> {
    await this.call("CreateQueue", name, { QueueName: name, Attributes: attributes });
    return { url: this.url(name), arn: arn("sqs", name) };
  }

  /** An operation of the SQS API that is not recorded, checked or made to fail. */
  async call<Output>(operation: string, queue: string, input: object): Promise<Output> {
    const { status, body } = await this.#forward(operation, queue, input);
    if (status !== 200) throw new Error(`${operation} failed on ${queue}: ${body}`);
    return JSON.parse(body);
  }

  async receive(queue: string, MaxNumberOfMessages: number): Promise<Message[]> {
    const input = { MaxNumberOfMessages, WaitTimeSeconds: 0, AttributeNames: ["All"] };
    const { Messages = [] } = await this.call<{ Messages?: Message[] }>("ReceiveMessage", queue, input);
    for (const { MessageId, Attributes } of Messages) {
      const trace = this.#sent.get(MessageId)?.trace;
      if (trace) Attributes.AWSTraceHeader = trace;
    }
    return Messages;
  }

  async contents(queue: string): Promise<Contents> {
    const reply = await fetch(`${await this.#listening}/_fauxqs/queues/${queue}`);
    if (!reply.ok) throw new AwsError("ResourceNotFoundException", `No queue ${queue}.`);
    return ((await reply.json()) as { messages: Contents }).messages;
  }

  async bodies(queue: string): Promise<string[]> {
    const { ready, delayed, inflight } = await this.contents(queue);
    return [...ready, ...delayed, ...inflight.map(({ message }) => message)].map(({ body }) => body);
  }

  /** As the console does it: each message is sent anew to its source. Returns the number moved. */
  async redrive(queue: string): Promise<number> {
    const { ready } = await this.contents(queue);
    for (let moved = 0; moved < ready.length; moved++) {
      const [message] = await this.receive(queue, 1);
      if (!message) return moved;
      const { MessageId, ReceiptHandle, Body } = message;
      const source = this.#sent.get(MessageId)?.queue ?? queue;
      if (source === queue) throw new Error("The redrive failed: CouldNotDetermineMessageSource");
      await this.call("SendMessage", source, { MessageBody: Body });
      await this.call("DeleteMessage", queue, { ReceiptHandle });
    }
    return ready.length;
  }

  async close(): Promise<void> {
    await this.#listening;
    await this.#fauxqs.close();
  }

  read(request: Request): Operation {
    const name = targetOf(request);
    const input: { QueueUrl?: string; QueueName?: string } = JSON.parse(request.body);
    const queue = input.QueueName ?? nameIn(input.QueueUrl);
    const trace = request.headers["x-amzn-trace-id"]?.toString();
    return {
      name,
      input,
      needs: [{ action: `sqs:${name.replace(/Batch$/, "")}`, resource: arn("sqs", queue) }],
      perform: async () =>
        name === "ListDeadLetterSourceQueues"
          ? json({ queueUrls: await this.#sourcesOf(queue) })
          : this.#forward(name, queue, input, trace),
    };
  }

  async #forward(operation: string, queue: string, input: object, trace?: string): Promise<Reply> {
    const address = await this.#listening;
    const itsUrls = address.replace("127.0.0.1", `sqs.${REGION}.localhost`);
    const reply = await fetch(address, {
      method: "POST",
      headers: { "content-type": "application/x-amz-json-1.0", "x-amz-target": `AmazonSQS.${operation}` },
      body: JSON.stringify({ ...input, QueueUrl: `${itsUrls}/${ACCOUNT}/${queue}` }, (key, value: unknown) =>
        this.skipsDelays && key === "DelaySeconds" ? undefined : value,
      ),
    });
    const body = await reply.text();
    if (operation.startsWith("SendMessage")) {
      const output = JSON.parse(body);
      for (const { MessageId } of output.Successful ?? [output]) this.#sent.set(MessageId, { queue, trace });
    }
    const queryError = reply.headers.get("x-amzn-query-error");
    return {
      status: reply.status,
      headers: queryError ? { "x-amzn-query-error": queryError } : {},
      body: body.replaceAll(itsUrls, this.#endpoint),
    };
  }

  async #sourcesOf(queue: string): Promise<string[]> {
    const { QueueUrls = [] } = await this.call<{ QueueUrls?: string[] }>("ListQueues", queue, {});
    const sources = [];
    for (const url of QueueUrls) {
      const { Attributes } = await this.call<{ Attributes: Record<string, string> }>(
        "GetQueueAttributes",
        nameIn(url),
        {
          AttributeNames: ["All"],
        },
      );
      if (Attributes.RedrivePolicy?.includes(`"${arn("sqs", queue)}"`)) sources.push(url);
    }
    return sources;
  }
}
