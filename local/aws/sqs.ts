import { randomUUID } from "node:crypto";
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

interface Input {
  QueueUrl?: string;
  QueueName?: string;
  SourceArn?: string;
  DestinationArn?: string;
  MaxResults?: number;
}

interface MoveTask extends Pick<Input, "SourceArn" | "DestinationArn"> {
  Status: "RUNNING" | "COMPLETED" | "FAILED";
  FailureReason?: string;
  ApproximateNumberOfMessagesMoved: number;
  ApproximateNumberOfMessagesToMove: number;
  StartedTimestamp: number;
}

const nameIn = (urlOrArn = ""): string => urlOrArn.replace(/^.*[/:]/, "");

/** fauxqs, with what it lacks: redrive out of a DLQ, and the trace header that counts a message's hops. */
export class Sqs implements Service {
  readonly refuse = refuseInJson;
  readonly #fauxqs = buildApp({ logger: false });
  readonly #listening = this.#fauxqs.listen({ host: "127.0.0.1", port: 0 });
  readonly #endpoint: string;
  /** By message id: the queue that it was sent to, and its sender's trace header. */
  readonly #sent = new Map<string, { queue: string; trace?: string }>();
  /** Newest first. */
  readonly #tasks: MoveTask[] = [];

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

  /** A whole move task, as the console starts it. Returns the number of messages moved. */
  async redrive(queue: string): Promise<number> {
    const task = await this.#newTask(queue, { SourceArn: arn("sqs", queue) });
    await this.#move(queue, task);
    if (task.FailureReason) throw new Error(`The redrive failed: ${task.FailureReason}`);
    return task.ApproximateNumberOfMessagesMoved;
  }

  async close(): Promise<void> {
    await this.#listening;
    await this.#fauxqs.close();
  }

  read(request: Request): Operation {
    const name = targetOf(request);
    const input: Input = JSON.parse(request.body);
    const queue = input.QueueName ?? nameIn(input.QueueUrl ?? input.SourceArn);
    const trace = request.headers["x-amzn-trace-id"]?.toString();
    return {
      name,
      input,
      needs: [{ action: `sqs:${name.replace(/Batch$/, "")}`, resource: arn("sqs", queue) }],
      perform: async () => {
        if (name === "StartMessageMoveTask") {
          void this.#move(queue, await this.#newTask(queue, input));
          return json({ TaskHandle: randomUUID() });
        }
        if (name === "ListDeadLetterSourceQueues") return json({ queueUrls: await this.#sourcesOf(queue) });
        if (name !== "ListMessageMoveTasks") return this.#forward(name, queue, input, trace);
        return json({ Results: this.#tasksOf(queue).slice(0, input.MaxResults ?? 1) });
      },
    };
  }

  async #forward(operation: string, queue: string, input: object, trace?: string): Promise<Reply> {
    const address = await this.#listening;
    const itsUrls = address.replace("127.0.0.1", `sqs.${REGION}.localhost`);
    const reply = await fetch(address, {
      method: "POST",
      headers: { "content-type": "application/x-amz-json-1.0", "x-amz-target": `AmazonSQS.${operation}` },
      body: JSON.stringify({ ...input, QueueUrl: `${itsUrls}/${ACCOUNT}/${queue}` }),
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

  #tasksOf(queue: string): MoveTask[] {
    return this.#tasks.filter((task) => nameIn(task.SourceArn) === queue);
  }

  async #newTask(source: string, { SourceArn, DestinationArn }: Input): Promise<MoveTask> {
    const { ready } = await this.contents(source);
    if (this.#tasksOf(source)[0]?.Status === "RUNNING") {
      throw new AwsError("UnsupportedOperation", "There is already a task running.");
    }
    const task: MoveTask = {
      SourceArn,
      DestinationArn,
      Status: "RUNNING",
      ApproximateNumberOfMessagesMoved: 0,
      ApproximateNumberOfMessagesToMove: ready.length,
      StartedTimestamp: Date.now(),
    };
    this.#tasks.unshift(task);
    return task;
  }

  async #move(source: string, task: MoveTask): Promise<void> {
    await this.#moveEach(source, task).then(
      () => Object.assign(task, { Status: "COMPLETED" }),
      (error: Error) => Object.assign(task, { Status: "FAILED", FailureReason: error.message }),
    );
  }

  /** Each message is sent anew, so that its id and receive count start again. */
  async #moveEach(source: string, task: MoveTask): Promise<void> {
    while (task.ApproximateNumberOfMessagesMoved < task.ApproximateNumberOfMessagesToMove) {
      const [message] = await this.receive(source, 1);
      if (!message) return;
      const { MessageId, ReceiptHandle, Body } = message;
      const destination = nameIn(task.DestinationArn ?? this.#sent.get(MessageId)?.queue);
      if (destination === source) {
        await this.call("ChangeMessageVisibility", source, { ReceiptHandle, VisibilityTimeout: 0 });
        throw new Error("CouldNotDetermineMessageSource");
      }
      await this.call("SendMessage", destination, { MessageBody: Body });
      await this.call("DeleteMessage", source, { ReceiptHandle });
      task.ApproximateNumberOfMessagesMoved += 1;
    }
  }
}
