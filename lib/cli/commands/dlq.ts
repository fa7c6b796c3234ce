import type { Command } from "commander";
import type { DeadJob, DeadLetters } from "../../aws/dlq.ts";
import { withLastErrors } from "../../aws/last-errors.ts";
import { asFailure, refused } from "../../core/errors.ts";
import { examples, nonEmpty, single } from "../flags.ts";
import { flag, policyFlags } from "../hints.ts";
import type { Session } from "../session.ts";
import { deadJobsView, redriveView } from "../views/dlq.ts";
import { problemView } from "../views/problems.ts";

interface QueueFlags {
  dlqUrl?: string;
  queueUrl?: string;
}

export function addDlq(program: Command, session: Session): void {
  const dlq = program
    .command("dlq")
    .description("list or redrive the jobs in the dead-letter queue")
    .addHelpText("after", examples("dlq list --function my-producer"));
  const subcommand = (name: string): Command =>
    dlq
      .command(name)
      .option("--dlq-url <url>", "the dead-letter queue, in place of --function", single(nonEmpty))
      .addHelpText("after", examples(`dlq ${name} --function my-producer`));

  subcommand("list")
    .description("show the dead jobs with their last errors, and leave them there")
    .action(async (flags: QueueFlags) => {
      const { listDeadJobs } = await import("../../aws/dlq.ts");
      const jobs = await explained(session, await listDeadJobs(await queuesOf(session, flags)));
      const redrive = [
        "dlq",
        "redrive",
        ...flag("--dlq-url", flags.dlqUrl),
        ...policyFlags(session.flags.policy),
      ];
      session.output.answer({ jobs }, deadJobsView(jobs, session.hint(...redrive)));
    });

  subcommand("redrive")
    .description("send the dead jobs back to the job queue")
    .option("--queue-url <url>", "the job queue (default: the one that feeds it)", single(nonEmpty))
    .action(async (flags: QueueFlags) => {
      const { redriveDeadJobs } = await import("../../aws/dlq.ts");
      const result = await redriveDeadJobs(await queuesOf(session, flags));
      session.output.answer(result, redriveView(result));
    });
}

async function queuesOf(session: Session, { dlqUrl, queueUrl }: QueueFlags): Promise<DeadLetters> {
  const policies = session.flags.policy;
  if (dlqUrl) return { deadLetterQueueUrl: dlqUrl, queueUrl, policies };
  const remote = await session.remote();
  if (!remote) throw refused("Name the deployment with --function, or its queue with --dlq-url.");
  const deployed = await remote.send({ command: "queues" });
  return { ...deployed, queueUrl: queueUrl ?? deployed.queueUrl, policies };
}

/** An unreachable database is a common reason for dead jobs, and must not hide them. */
async function explained(session: Session, dead: DeadJob[]): Promise<DeadJob[]> {
  try {
    return await withLastErrors(dead, (jobs) => session.ask("jobErrors", { jobs }));
  } catch (error) {
    const message = `The jobs' last errors could not be read. ${asFailure(error).message}`;
    session.output.warn(problemView({ severity: "warning", message }));
    return dead;
  }
}
