import { and, eq } from "drizzle-orm";
import type { Limits } from "../core/limits.ts";
import { isClosed } from "../core/limits.ts";
import type { Engine } from "../engine/engine.ts";
import { autocommit } from "../postgres/client/database.ts";
import { hasOpenJobs, markQueued, unsentJobs } from "../state/jobs.ts";
import { takeLock } from "../state/lock.ts";
import type { Run } from "../state/runs.ts";
import { isOf } from "../state/runs.ts";
import { jobs } from "../state/schema.ts";
import type { JobStatus, RunPolicyId } from "../state/types.ts";
import { finish } from "./finish.ts";
import type { JobMessage, Queue } from "./message.ts";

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

/*
 * All policies share one queue. Where time is short or jobs may wait, a policy that sent all of its jobs would
 * keep the later ones from ever getting a turn. So it has only a few out, and each that ends sends the next.
 */

const MOST_QUEUED = 16;

export const goesFewAtATime = ({ file }: Engine, policy: string, limits: Limits): boolean =>
  !limits.isLocal &&
  (limits.closesAt !== undefined ||
    file.policies.some(({ name, pace }) => name === policy && pace.waitWhile));

export function sendFew(
  { database }: Engine,
  id: RunPolicyId,
  limits: Limits,
  send: (some: { id: number; label: string }[]) => Promise<void>,
): Promise<void> {
  const having = (status: JobStatus) => and(isOf(jobs, id), eq(jobs.status, status));
  return database.transaction(async (tx) => {
    // Held while sending, or two jobs that end together would both send the same next one.
    await takeLock(tx, id.runId, id.policy);
    if (isClosed(limits)) await tx.update(jobs).set({ status: "stopped" }).where(having("new"));
    const queued = await tx.select({ id: jobs.id }).from(jobs).where(having("queued")).limit(MOST_QUEUED);
    const next = await unsentJobs(tx, id, MOST_QUEUED - queued.length);
    if (next.length === 0) return;
    await send(next);
    await markQueued(
      tx,
      next.map((job) => job.id),
    );
  });
}
