import { and, eq } from "drizzle-orm";
import { isClosed, type Limits } from "../../core/limits.ts";
import { markQueued, unsentJobs } from "../../state/jobs.ts";
import { takeLock } from "../../state/lock.ts";
import { isOf } from "../../state/runs.ts";
import { jobs } from "../../state/schema.ts";
import type { JobStatus, RunPolicyId } from "../../state/types.ts";
import type { Engine } from "../engine.ts";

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
