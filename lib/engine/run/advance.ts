import type { Limits } from "../../core/limits.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { hasOpenJobs, markQueued, unsentJobs } from "../../state/jobs.ts";
import type { Run } from "../../state/runs.ts";
import type { Engine, Queue } from "../engine.ts";
import { goesFewAtATime, sendFew } from "./few-at-a-time.ts";
import { finish } from "./finish.ts";
import type { JobMessage } from "./message.ts";

const JOBS_PER_SEND = 500;

export const messageFor = (run: Run, policy: string, job: { id: number; label: string }): JobMessage => ({
  version: 1,
  run: run.id,
  policy,
  job: job.id,
  rows: job.label,
});

/**
 * Sends the jobs that are ready, and ends the policy if none is left. It follows every change to a policy's
 * jobs and reads only their records, so whoever comes after a worker that died does what that one left.
 */
export async function advance(
  engine: Engine,
  queue: Queue,
  run: Run,
  policy: string,
  limits: Limits,
): Promise<void> {
  const id = { runId: run.id, policy };
  const isFew = goesFewAtATime(engine, policy, limits);
  for (;;) {
    if (isFew)
      await sendFew(engine, id, limits, (few) => queue.send(few.map((job) => messageFor(run, policy, job))));
    const [jobs, isOpen] = await autocommit(engine.database, (tx) =>
      Promise.all([isFew ? [] : unsentJobs(tx, id, JOBS_PER_SEND), hasOpenJobs(tx, id)]),
    );
    if (jobs.length === 0) {
      if (!isOpen && (await finish(engine, run, policy, limits))) continue;
      return;
    }
    // Sent first: a crash in between sends a job twice, which is harmless, rather than never.
    await queue.send(jobs.map((job) => messageFor(run, policy, job)));
    await autocommit(engine.database, (tx) =>
      markQueued(
        tx,
        jobs.map((job) => job.id),
      ),
    );
  }
}
