import * as z from "zod";
import type { RunEvent } from "../core/results.ts";
import type { Engine } from "../engine/engine.ts";
import { restore } from "../jobs/restore/restore.ts";
import type { Database } from "../postgres/client/database.ts";
import { approve } from "../run/approve.ts";
import type { Runner } from "../run/message.ts";
import { startRun } from "../run/produce.ts";
import { report } from "../run/report.ts";
import { lastErrors } from "../state/jobs.ts";
import { check } from "./check.ts";
import { coverage } from "./coverage/coverage.ts";
import { erase, RECEIPT_FILTER, receipts } from "./erase.ts";
import { HISTORY_REQUEST, history } from "./history.ts";
import { initErasure } from "./init/erasure.ts";
import { init } from "./init/init.ts";
import { migrate } from "./migrate.ts";
import { pause, resume } from "./pause.ts";
import { plan } from "./plan/plan.ts";
import { planTime } from "./plan/time.ts";
import { stats } from "./stats.ts";
import { status } from "./status.ts";

/** Where a command runs: the command line, a library call or the producer. Each part is made when first asked for. */
export interface Host {
  database(): Database;
  engine(): Engine;
  runner(): Runner;
  observe?(event: RunEvent): void;
}

export interface Command<Shape extends z.ZodRawShape, Result> {
  /** What it takes. Every message is the rest of "must be". */
  request: Shape;
  run(host: Host, request: z.output<z.ZodObject<Shape>>): Promise<Result>;
}

const command = <Shape extends z.ZodRawShape, Result>(
  request: Shape,
  run: Command<Shape, Result>["run"],
): Command<Shape, Result> => ({ request, run });

const text = z.string("a string");
const policies = z.array(z.string("a list of names"), "a list of names").optional();
/** `group: feed.id` with no id must not become a run over every group. Nor may a rounded number name another. */
const scalar = z
  .custom<string | number | bigint>(
    (it) =>
      ["string", "bigint"].includes(typeof it) ||
      (typeof it === "number" && Math.abs(it) <= Number.MAX_SAFE_INTEGER),
    "a string, a bigint or an exact number",
  )
  .transform(String);
const value = scalar.exactOptional();
const flag = z.boolean("a boolean").optional();
const selection = { policies, group: value, tenant: value };

/** Each command, once. */
export const COMMANDS = {
  init: command({}, (host) => init(host.database())),
  initErasure: command({ table: text }, (host, { table }) => initErasure(host.database(), table)),
  check: command({ policies }, (host, request) => check(host.engine(), request)),
  coverage: command({}, (host) => coverage(host.engine())),
  plan: command({ ...selection, key: value, at: planTime.exactOptional(), search: flag }, (host, request) =>
    plan(host.engine(), request),
  ),
  run: command(
    {
      ...selection,
      trigger: text.optional(),
      key: text.optional(),
      approve: flag,
      ignoreWindow: flag,
      shareTime: flag,
      due: flag,
      forSeconds: z.number("a number").positive("above zero").optional(),
    },
    (host, { trigger = "library", ...request }) => startRun(host.runner(), { ...request, trigger }),
  ),
  approve: command({ runId: text, policies, ignoreWindow: flag }, (host, request) =>
    approve(host.runner(), request.runId, request.policies, request.ignoreWindow),
  ),
  report: command({ runId: text }, (host, { runId }) => report(host.database(), runId)),
  status: command({ policies }, (host, request) => status(host.engine(), request)),
  stats: command(
    { since: text.optional(), sinceSeconds: z.number("a number").optional(), policies, tenant: value },
    (host, request) => stats(host.database(), request),
  ),
  history: command({ policies, ...HISTORY_REQUEST }, (host, request) =>
    history(host.database(), host.engine, request),
  ),
  pause: command({ policies, reason: text.optional() }, (host, request) =>
    pause(host.engine(), request.policies, request.reason),
  ),
  resume: command({ policies }, (host, request) => resume(host.engine(), request.policies)),
  restore: command(
    {
      runId: text,
      policies,
      keys: z.array(scalar, "a list of keys").min(1, "a list of keys").exactOptional(),
    },
    (host, request) => restore(host.database(), request, host.observe),
  ),
  erase: command({ keys: z.array(scalar, "a list of keys"), policy: text.optional() }, (host, request) =>
    erase(host.runner(), request),
  ),
  receipts: command({ policies, key: value, ...RECEIPT_FILTER }, (host, request) =>
    receipts(host.database(), host.engine, request),
  ),
  migrate: command({}, (host) => migrate(host.database())),
  jobErrors: command({ jobs: z.array(z.int().positive()) }, (host, { jobs }) =>
    host.database().transaction((tx) => lastErrors(tx, jobs), { readOnly: true }),
  ),
};

export type CommandName = keyof typeof COMMANDS;
export type RequestOf<Name extends CommandName> = Parameters<(typeof COMMANDS)[Name]["run"]>[1];
export type ResultOf<Name extends CommandName> = Awaited<ReturnType<(typeof COMMANDS)[Name]["run"]>>;

export function perform<Name extends CommandName>(
  host: Host,
  name: Name,
  request: RequestOf<Name>,
): Promise<ResultOf<Name>> {
  return (COMMANDS[name] as Command<z.ZodRawShape, unknown>).run(host, request) as Promise<ResultOf<Name>>;
}
