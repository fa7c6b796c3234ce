import { approve } from "../engine/approve.ts";
import { pause, resume } from "../engine/pause.ts";
import { plan } from "../engine/plan.ts";
import type { Engine, Queue } from "../engine/ports.ts";
import { produce } from "../engine/produce.ts";
import { report } from "../engine/report.ts";
import type { PlanReport, PolicyResult, RunReport, RunRequest } from "../engine/reports.ts";
import { stats } from "../engine/stats.ts";
import { status } from "../engine/status.ts";
import { RetentionError } from "../policy/errors.ts";
import { failedToStart } from "../state/history.ts";
import { requiredSetting } from "./environment.ts";
import { jobErrors } from "./last-errors.ts";
import type { Command, Results } from "./protocol.ts";
import type { Telemetry } from "./telemetry.ts";

export interface Invocation {
  engine: Engine;
  queue: Queue;
  telemetry: Telemetry;
  /** Stays the same when Lambda retries an asynchronous invocation. */
  requestId: string;
}

/** Does what the producer was asked. */
export async function execute(command: Command, invocation: Invocation): Promise<Results[keyof Results]> {
  const { engine, queue, telemetry, requestId } = invocation;
  switch (command.command) {
    case "scheduled": {
      telemetry.publish({ ScheduledRuns: 1 });
      if (command.dryRun) return dryRun(invocation);
      // Two deployments can share a database and a scheduled time.
      const key = `schedule ${process.env.POWERTOOLS_SERVICE_NAME} ${command.scheduledTime}`;
      return runUnattended(invocation, { trigger: "schedule", key });
    }
    case "start": {
      const { trigger = "on-demand", key = requestId, group, tenant } = command;
      // A run keeps the scope that opened it, so a second group under the same key would be passed over.
      const scoped = `request ${JSON.stringify([key, group, tenant])}`;
      return runUnattended(invocation, { ...command, trigger, key: scoped });
    }
    case "run": {
      const { trigger = "cli", key = requestId } = command;
      return produce(engine, queue, { ...command, trigger, key: `operator ${key}` });
    }
    case "plan":
      return plan(engine, command);
    case "report":
      return report(engine.database, command.runId);
    case "approve":
      return approve(engine, queue, command.runId, command.policies);
    case "pause":
      return pause(engine, command.policies, command.reason);
    case "resume":
      return resume(engine, command.policies);
    case "status":
      return status(engine, command);
    case "stats":
      return stats(engine.database, command);
    case "jobErrors":
      return jobErrors(engine.database, command.jobs);
    case "policies":
      return { document: engine.file.document };
    case "queues":
      return {
        queueUrl: requiredSetting("QUEUE_URL"),
        deadLetterQueueUrl: requiredSetting("DEAD_LETTER_QUEUE_URL"),
      };
  }
}

async function dryRun({ engine, telemetry }: Invocation): Promise<PlanReport> {
  const planned = await plan(engine, {});
  for (const { name: policy, detail, ...result } of planned.policies) {
    const { matched, tableRows, reached, resources } = detail ?? {};
    telemetry.logger.info("plan", { policy, ...result, matched, tableRows, reached, resources });
  }
  failFor(planned.policies);
  return planned;
}

async function runUnattended({ engine, queue }: Invocation, request: RunRequest): Promise<RunReport> {
  const run = await produce(engine, queue, request);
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
    .filter(({ status }) => status === "failed" || status === "refused")
    .map(({ name, status, errors }) => `Policy ${name} ended as ${status}: ${errors.join(" ")}`);
  if (causes.length > 0) throw new RetentionError("permanent", causes.join("\n"), "PolicyFailed");
}
