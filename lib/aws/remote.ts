import { setTimeout as sleep } from "node:timers/promises";
import { InvokeCommand, LambdaClient } from "@aws-sdk/client-lambda";
import * as z from "zod";
import { RetentionError, refused } from "../core/errors.ts";
import type { RunReport } from "../core/results.ts";
import { callAws } from "../sdk/errors.ts";
import { regionOf } from "../sdk/settings.ts";
import type { ProducerRequest, Results } from "./protocol.ts";

/** A deployed producer, for an operator who cannot reach the database. */
export interface Remote {
  /** Throws what the producer refused or failed with, as a `RetentionError`. */
  send<C extends ProducerRequest>(command: C): Promise<Results[C["command"]]>;
  /** Asks after a run until its jobs have ended, or `signal` aborts; the run itself goes on. */
  follow(run: RunReport, options?: FollowOptions): Promise<RunReport>;
}

export interface FollowOptions {
  signal?: AbortSignal;
  onReport?(report: RunReport): void;
}

const FIRST_POLL_MS = 250;
const LONGEST_POLL_MS = 5_000;

const answer = z.union([
  z.object({ ok: z.literal(true), result: z.unknown() }),
  z.object({
    ok: z.literal(false),
    error: z.object({
      kind: z.enum(["refused", "permanent", "transient", "throttled"]),
      message: z.string(),
      code: z.string().optional(),
    }),
  }),
  // Lambda's own reply, where the function threw or timed out.
  z.object({ errorType: z.string().optional(), errorMessage: z.string() }),
]);

export function remote(functionName: string): Remote {
  const client = new LambdaClient({
    region: regionOf(functionName),
    // A plan can count for minutes, so only the connection has a time limit.
    requestHandler: { connectionTimeout: 5_000 },
  });

  async function send<C extends ProducerRequest>(command: C): Promise<Results[C["command"]]> {
    // With a key, a request that the SDK sends twice is still one run.
    const keyed =
      command.command === "run" ? { ...command, key: command.key ?? crypto.randomUUID() } : command;
    const invoke = new InvokeCommand({
      FunctionName: functionName,
      Payload: JSON.stringify(keyed),
    });
    const { Payload } = await callAws(`invoke function ${JSON.stringify(functionName)}`, () =>
      client.send(invoke),
    );
    return resultOf(functionName, Payload?.transformToString() || "null") as Results[C["command"]];
  }

  async function follow(run: RunReport, { signal, onReport }: FollowOptions = {}): Promise<RunReport> {
    const { runId } = run;
    let report = run;
    let wait = FIRST_POLL_MS;
    while (runId !== null && !signal?.aborted && report.policies.some(({ finished }) => !finished)) {
      onReport?.(report);
      await sleep(wait, undefined, { signal }).catch((error: unknown) => {
        if (!signal?.aborted) throw error;
      });
      wait = Math.min(wait * 2, LONGEST_POLL_MS);
      report = await send({ command: "report", runId });
    }
    return report;
  }

  return { send, follow };
}

function resultOf(functionName: string, payload: string): unknown {
  const reply = readAnswer(payload);
  const name = JSON.stringify(functionName);
  if (!reply) throw refused(`Function ${name} is not a pg-retention producer.`);
  if ("errorMessage" in reply) {
    throw new RetentionError("permanent", `Function ${name} failed: ${reply.errorMessage}`, reply.errorType);
  }
  if (!reply.ok) throw new RetentionError(reply.error.kind, reply.error.message, reply.error.code);
  return reply.result;
}

function readAnswer(payload: string): z.infer<typeof answer> | undefined {
  try {
    return answer.parse(JSON.parse(payload));
  } catch {
    return undefined;
  }
}
