import { type Host, perform } from "../commands/index.ts";
import { plan } from "../commands/plan/plan.ts";
import { RetentionError } from "../core/errors.ts";
import { mustStop } from "../core/limits.ts";
import {
  hasFailed,
  type PlanReport,
  type PolicyResult,
  type RunReport,
  type RunRequest,
} from "../core/results.ts";
import type { Engine } from "../engine/engine.ts";
import type { Queue } from "../run/message.ts";
import { startRun, toQueue } from "../run/produce.ts";
import { failedToStart } from "../state/past-runs.ts";
import { requiredSetting } from "./environment.ts";
import type { ProducerRequest, Results } from "./protocol.ts";
import { dimensionOf, ratesOf } from "./rates.ts";
import { firstHolds } from "./reply.ts";
import { HOLDS_LOGGED, type Telemetry } from "./telemetry.ts";

export interface Invocation {
  engine: Engine;
  queue: Queue;
  telemetry: Telemetry;
  /** Epoch milliseconds. Counting stops then. */
  deadline: number;
  /** Stays the same when Lambda retries an asynchronous invocation. */
  requestId: string;
}

/** Does what the producer was asked. */
export async function execute(
  command: ProducerRequest,
  invocation: Invocation,
): Promise<Results[keyof Results]> {
  const { engine, queue, telemetry, deadline, requestId } = invocation;
  const host: Host = {
    database: () => engine.database,
    engine: () => engine,
    runner: () => toQueue(engine, queue, { deadline }),
  };
  switch (command.command) {
    case "scheduled": {
      const { rate, scheduledTime } = command;
      telemetry.publish({ ScheduledRuns: 1 });
      if (rate !== undefined) telemetry.publishFor(dimensionOf(rate), { ScheduledRuns: 1 });
      // During a deployment, a schedule can fire that the file no longer has.
      const { policies = [] } = ratesOf(engine.file).find(({ id }) => id === (rate ?? "")) ?? {};
      if (command.dryRun) return dryRun(invocation, policies);
      if (policies.length === 0 && engine.file.policies.length > 0) return { runId: null, policies: [] };

      // Two deployments can share a database and a scheduled time, and so can two schedules of one.
      const key = `schedule ${process.env.POWERTOOLS_SERVICE_NAME} ${scheduledTime}${rate ? ` ${rate}` : ""}`;
      return runUnattended(invocation, { trigger: "schedule", key, policies });
    }
    case "start": {
      const { trigger = "on-demand", key = requestId, group, tenant } = command;
      // A run keeps the scope that opened it, so a second group under the same key would be passed over.
      const scoped = `request ${JSON.stringify([key, group, tenant])}`;
      return runUnattended(invocation, { ...command, trigger, key: scoped });
    }
    case "run": {
      const { trigger = "cli", key = requestId } = command;
      return perform(host, "run", { ...command, trigger, key: `operator ${key}` });
    }
    case "policies":
      return { document: engine.file.document };
    case "queues":
      return {
        queueUrl: requiredSetting("QUEUE_URL"),
        deadLetterQueueUrl: requiredSetting("DEAD_LETTER_QUEUE_URL"),
      };
    default:
      return perform(host, command.command, command);
  }
}

async function dryRun({ engine, telemetry }: Invocation, policies: string[]): Promise<PlanReport> {
  const planned = await plan(engine, { policies });
  for (const { name: policy, detail, ...result } of planned.policies) {
    const { matched, tableRows, reached, resources } = detail ?? {};
    telemetry.logger.info("plan", {
      policy,
      ...firstHolds(result, HOLDS_LOGGED),
      matched,
      tableRows,
      reached,
      resources,
    });
  }
  failFor(planned.policies);
  return planned;
}

async function runUnattended(
  { engine, queue, deadline }: Invocation,
  request: RunRequest,
): Promise<RunReport> {
  const run = await startRun(toQueue(engine, queue, { deadline }), request);
  // Lambda's retry is the same run, and goes on with the policies that were not reached.
  if (mustStop({ deadline }))
    throw new RetentionError("transient", "The producer ran out of time.", "OutOfTime");
  const { runId, policies } = run;
  // A consumer may already have failed a job. That is for the queue to retry, not for us.
  const ours =
    runId && (await engine.database.transaction((tx) => failedToStart(tx, runId), { readOnly: true }));
  failFor(ours ? policies.filter(({ name }) => ours.includes(name)) : policies);
  return run;
}

/** Nobody reads the report of an unattended request, so a policy that failed has to fail the invocation. */
function failFor(policies: PolicyResult[]): void {
  const causes = policies
    .filter(hasFailed)
    .map(({ name, status, errors }) => `Policy ${name} ended as ${status}: ${errors.join(" ")}`);
  if (causes.length > 0) throw new RetentionError("permanent", causes.join("\n"), "PolicyFailed");
}
