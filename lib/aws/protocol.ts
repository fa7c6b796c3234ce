import * as z from "zod";
import { COMMANDS, type RequestOf, type ResultOf } from "../commands/index.ts";
import { type FailureKind, refused } from "../core/errors.ts";
import type { PlanReport, RunReport } from "../core/results.ts";
import { START_DETAIL_TYPE } from "./environment.ts";

const text = z.string().min(1);
/** An empty list, which elsewhere selects nothing, is here more likely a mistake for "all". */
const policies = z.array(text).min(1).optional();
const { group, tenant } = COMMANDS.run.request;
const start = { policies, group, tenant, trigger: text.max(100).optional(), key: text.max(200).optional() };

// Strict, because a misspelt `group` would otherwise widen a run to the whole table.
const command = <Name extends string, Shape extends z.ZodRawShape>(name: Name, shape: Shape) =>
  z.strictObject({ command: z.literal(name), ...shape });

/** The commands that a deployed producer does for an operator, each with what it adds to their requests. */
const REMOTE = {
  run: start,
  check: { policies },
  plan: { policies },
  coverage: {},
  report: {},
  approve: { policies },
  pause: { policies },
  resume: { policies },
  status: { policies, group, tenant },
  stats: { policies },
  history: { policies },
  // So many receipts fit one reply.
  erase: { keys: COMMANDS.erase.request.keys.max(500) },
  receipts: { policies },
  jobErrors: {},
};

export type RemoteName = keyof typeof REMOTE;

export const isRemote = (name: string): name is RemoteName => Object.hasOwn(REMOTE, name);

/** Those that only a producer has. */
const own = [
  command("scheduled", {
    scheduledTime: z.iso.datetime({ offset: true }),
    dryRun: z.boolean(),
    rate: z.string().optional(),
  }),
  command("start", start),
  command("policies", {}),
  command("queues", {}),
] as const;

const commands = z.discriminatedUnion("command", [
  ...own,
  ...Object.keys(REMOTE)
    .filter(isRemote)
    .map((name) => command<string, z.ZodRawShape>(name, { ...COMMANDS[name].request, ...REMOTE[name] })),
]) as z.ZodType<ProducerRequest>;

const busEvent = z
  .object({
    id: text,
    "detail-type": z.literal(START_DETAIL_TYPE),
    detail: z.strictObject({ deployment: text, ...start }),
  })
  .transform(
    ({ id, detail: { deployment: _, ...request } }): ProducerRequest => ({
      command: "start",
      trigger: "event",
      key: id,
      ...request,
    }),
  );

/** What the producer can be asked. */
export type ProducerRequest =
  z.output<(typeof own)[number]> | { [Name in RemoteName]: { command: Name } & RequestOf<Name> }[RemoteName];

export type Results = { [Name in RemoteName]: ResultOf<Name> } & {
  scheduled: RunReport | PlanReport;
  start: RunReport;
  policies: { document: unknown };
  queues: { queueUrl: string; deadLetterQueueUrl: string };
};

export type Reply<Result = unknown> =
  { ok: true; result: Result } | { ok: false; error: { kind: FailureKind; message: string; code?: string } };

/** Reads a command, or an EventBridge event that stands for `start`. */
export function parseCommand(event: unknown): ProducerRequest {
  const fromBus = typeof event === "object" && event !== null && "detail-type" in event;
  const parsed = (fromBus ? busEvent : commands).safeParse(event);
  if (parsed.success) return parsed.data;

  const causes = parsed.error.issues.map(({ path, message }) => [...path, message].join(": "));
  throw refused(`The request was refused. ${causes.join("; ")}.`, "UnreadableRequest");
}

/** For the log. A key names a person, and an erased one must not stay there. */
export function withoutKeys(request: ProducerRequest): object {
  if (request.command === "erase") return { ...request, keys: request.keys.length };
  return (request.command === "plan" || request.command === "receipts") && request.key
    ? { ...request, key: "(withheld)" }
    : request;
}
