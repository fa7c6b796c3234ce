import { approve } from "../engine/approve.ts";
import { pause, resume } from "../engine/pause.ts";
import { plan } from "../engine/plan.ts";
import type { Engine, Queue } from "../engine/ports.ts";
import { produce } from "../engine/produce.ts";
import { report } from "../engine/report.ts";
import type { PlanReport, RunReport } from "../engine/reports.ts";
import { stats } from "../engine/stats.ts";
import { status } from "../engine/status.ts";
import { RetentionError } from "../policy/errors.ts";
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
      if (command.dryRun) return failLoudly(await dryRun(invocation));
      // Two deployments can share a database and a scheduled time.
      const key = `schedule ${process.env.POWERTOOLS_SERVICE_NAME} ${command.scheduledTime}`;
      return failLoudly(await produce(engine, queue, { trigger: "schedule", key }));
    }
    case "start": {
      const { trigger = "on-demand", key = requestId } = command;
      return failLoudly(await produce(engine, queue, { ...command, trigger, key: `request ${key}` }));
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
  return planned;
}

/** Nobody reads the report of an unattended run, so a policy that failed has to fail the invocation. */
function failLoudly<Report extends RunReport | PlanReport>(result: Report): Report {
  const failed = result.policies.filter(({ status }) => status === "failed" || status === "refused");
  if (failed.length === 0) return result;
  const causes = failed.map(
    ({ name, status, errors }) => `Policy ${name} ended as ${status}: ${errors.join(" ")}`,
  );
  throw new RetentionError("permanent", causes.join("\n"), "PolicyFailed");
}
