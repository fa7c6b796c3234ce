import * as z from "zod";
import type { StatsReport, StatusReport } from "../engine/health.ts";
import type { PauseReport, PlanReport, RunReport } from "../engine/reports.ts";
import { type FailureKind, RetentionError } from "../policy/errors.ts";
import type { LastError } from "../state/jobs.ts";

/** The producer's alias for applications. Through it, `start` is the only command. */
export const ON_DEMAND_ALIAS = "on-demand";
export const START_DETAIL_TYPE = "Start pg-retention run";

const text = z.string().min(1);
const policies = z.array(text).min(1).optional();
const keyValue = z.union([z.string(), z.int().transform(String)]).optional();
const selection = { policies, group: keyValue, tenant: keyValue };
const start = { ...selection, trigger: text.max(100).optional(), key: text.max(200).optional() };

// Strict, because a misspelt `group` would otherwise widen a run to the whole table.
const command = <Name extends string, Shape extends z.ZodRawShape>(name: Name, shape: Shape) =>
  z.strictObject({ command: z.literal(name), ...shape });

const commands = z.discriminatedUnion("command", [
  command("scheduled", { scheduledTime: z.iso.datetime({ offset: true }), dryRun: z.boolean() }),
  command("start", start),
  command("run", { ...start, approve: z.boolean().optional() }),
  command("plan", selection),
  command("report", { runId: z.guid() }),
  command("approve", { runId: z.guid(), policies }),
  command("pause", { policies, reason: z.string().optional() }),
  command("resume", { policies }),
  command("status", selection),
  command("stats", { sinceSeconds: z.number().positive(), policies, tenant: keyValue }),
  command("policies", {}),
  command("queues", {}),
  command("jobErrors", { jobs: z.array(z.int().positive()) }),
]);

const busEvent = z
  .object({
    id: text,
    "detail-type": z.literal(START_DETAIL_TYPE),
    detail: z.strictObject({ deployment: text, ...start }),
  })
  .transform(
    ({ id, detail: { deployment: _, ...request } }): Command => ({
      command: "start",
      trigger: "event",
      key: id,
      ...request,
    }),
  );

/** What the producer can be asked. */
export type Command = z.output<typeof commands>;

export interface Results {
  scheduled: RunReport | PlanReport;
  start: RunReport;
  run: RunReport;
  plan: PlanReport;
  report: RunReport;
  approve: RunReport;
  pause: PauseReport;
  resume: PauseReport;
  status: StatusReport;
  stats: StatsReport;
  policies: { document: unknown };
  queues: { queueUrl: string; deadLetterQueueUrl: string };
  jobErrors: LastError[];
}

export type Reply<Result = unknown> =
  { ok: true; result: Result } | { ok: false; error: { kind: FailureKind; message: string; code?: string } };

/** Reads a command, or an EventBridge event that stands for `start`. */
export function parseCommand(event: unknown): Command {
  const fromBus = typeof event === "object" && event !== null && "detail-type" in event;
  const parsed = (fromBus ? busEvent : commands).safeParse(event);
  if (parsed.success) return parsed.data;

  const causes = parsed.error.issues.map(({ path, message }) => [...path, message].join(": "));
  throw new RetentionError("refused", `The request was refused. ${causes.join("; ")}.`, "UnreadableRequest");
}
