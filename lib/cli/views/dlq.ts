import type { DeadJob } from "../../aws/dlq.ts";
import { type Line, prose } from "../text.ts";
import { field, messageLines, nextStep, paragraphs } from "./layout.ts";
import { heading } from "./policy.ts";
import { count, moment } from "./words.ts";

const SHOWN_JOBS = 20;

export function deadJobsView(jobs: DeadJob[], redrive: string): Line[] {
  if (jobs.length === 0) return ["There are no dead jobs."];
  const rest = jobs.length > SHOWN_JOBS ? ` These are the oldest ${SHOWN_JOBS}; --json has all.` : "";
  const total = `${count(jobs.length, "message")} in the dead-letter queue.${rest}`;
  return paragraphs(
    ...jobs.slice(0, SHOWN_JOBS).map(deadJobView),
    jobs.some(({ job }) => job) ? nextStep(`${total} Once the cause is mended:`, redrive) : [[prose(total)]],
  );
}

function deadJobView({ messageId, queuedAt, job, error }: DeadJob): Line[] {
  return [
    job ? heading(job.policy, job.rows, "yellow") : heading(`message ${messageId}`, "not a job", "red"),
    ...field("job", job ? [`${job.job} of run ${job.run}`] : []),
    ...field("queued", [moment(queuedAt)]),
    ...field("error", messageLines(error ?? "none recorded: see the consumer's log"), "red"),
  ];
}

export function redriveView({ redriven, left }: { redriven: number; left: number }): Line[] {
  const rest = left > 0 ? ` Left ${count(left, "message")}: not jobs, or jobs of other policies.` : "";
  return [[prose(`Sent ${count(redriven, "job")} back to the queue.${rest}`)]];
}
