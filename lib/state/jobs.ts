import { and, desc, eq, inArray, isNotNull, ne, type SQL, sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";
import { isOf, type Run } from "./runs.ts";
import { jobs, runPolicies, runs } from "./schema.ts";
import type { JobStatus, RunDetails, RunPolicyId, Slice, Store } from "./types.ts";

export type JobRecord = typeof jobs.$inferSelect;

export interface NewJob {
  slice: Slice;
  label: string;
}

const OPEN: JobStatus[] = ["new", "queued"];

/** A failed job stays workable, for its retries and a redrive. */
export const WORKABLE: JobStatus[] = [...OPEN, "failed"];

export function addJobs(tx: Transaction, { runId, policy }: RunPolicyId, added: NewJob[]): void {
  if (added.length === 0) return;
  tx.later(sql`
    insert into ${jobs} (run_id, policy, slice, label)
    select ${runId}::uuid, ${policy}::text, job -> 'slice', job ->> 'label'
    from jsonb_array_elements(${JSON.stringify(added)}::text::jsonb) as job`);
}

/** The statuses of the run's jobs for just this slice. */
export async function statusesOfSlice(tx: Transaction, id: RunPolicyId, slice: Slice): Promise<JobStatus[]> {
  const alike = await tx.rows<{ status: JobStatus }>(sql`select status from ${jobs}
    where ${isOf(jobs, id)} and status <> 'replaced' and slice = ${JSON.stringify(slice)}::text::jsonb`);
  return alike.map(({ status }) => status);
}

export async function readJob(
  tx: Store,
  id: RunPolicyId,
  jobId: number,
): Promise<(JobRecord & { fingerprint: string; details: RunDetails }) | undefined> {
  const [found] = await tx
    .select({ job: jobs, fingerprint: runPolicies.fingerprint, details: runPolicies.details })
    .from(jobs)
    .innerJoin(runPolicies, isOf(runPolicies, id))
    .where(eq(jobs.id, jobId));
  // Not in the query, where a planner without statistics would go through all of the run's jobs.
  const belongs = found?.job.runId === id.runId && found.job.policy === id.policy;
  return belongs ? { ...found.job, fingerprint: found.fingerprint, details: found.details } : undefined;
}

/** A job that a second delivery has ended, or that was replaced meanwhile, stays as it is. */
export async function updateJob(
  tx: Store,
  jobId: number,
  changes: { [Key in Exclude<keyof JobRecord, "id">]?: JobRecord[Key] | SQL },
): Promise<void> {
  await tx
    .update(jobs)
    .set(changes)
    .where(and(eq(jobs.id, jobId), inArray(jobs.status, WORKABLE)));
}

export function endJobs(tx: Transaction, id: RunPolicyId, status: "stopped" | "replaced"): void {
  const affected = status === "stopped" ? inArray(jobs.status, OPEN) : ne(jobs.status, "done");
  tx.later(
    tx
      .update(jobs)
      .set({ status })
      .where(and(isOf(jobs, id), affected))
      .getSQL(),
  );
}

/** The next jobs to send. Of a sequential policy there is one, and none while another is out. */
export function unsentJobs(
  tx: Transaction,
  id: RunPolicyId,
  most: number,
): Promise<{ id: number; label: string }[]> {
  const sequential = sql`(select sequential from ${runPolicies} where ${isOf(runPolicies, id)})`;
  return tx.rows(sql`
    select id, label from ${jobs}
    where ${isOf(jobs, id)} and status = 'new'
      and not (${sequential} and exists (select from ${jobs} where ${isOf(jobs, id)} and status = 'queued'))
    order by id
    limit case when ${sequential} then 1 else ${most}::int end`);
}

export async function markQueued(tx: Store, jobIds: number[]): Promise<void> {
  await tx
    .update(jobs)
    .set({ status: "queued" })
    .where(and(inArray(jobs.id, jobIds), eq(jobs.status, "new")));
}

export async function hasOpenJobs(tx: Store, id: RunPolicyId): Promise<boolean> {
  const open = await tx
    .select({ id: jobs.id })
    .from(jobs)
    .where(and(isOf(jobs, id), inArray(jobs.status, OPEN)))
    .limit(1);
  return open.length > 0;
}

export interface JobSummary {
  counts: Partial<Record<JobStatus, number>>;
  failedRows: number;
  leftBusy: boolean;
}

export async function summariseJobs(tx: Transaction, id: RunPolicyId): Promise<JobSummary> {
  const rows = await tx.rows<{ status: JobStatus; count: number; failed: number; busy: boolean }>(sql`
    select status, count(*), sum(failed_rows) as failed, bool_or(left_busy) as busy
    from ${jobs} where ${isOf(jobs, id)} group by status order by status`);
  return {
    counts: Object.fromEntries(rows.map(({ status, count }) => [status, count])),
    failedRows: rows.find(({ status }) => status === "failed")?.failed ?? 0,
    leftBusy: rows.some(({ busy }) => busy),
  };
}

/** The keys that the policy's jobs name: all of them, or those of one round of leftovers. */
export const keysOfJobs = (id: RunPolicyId, round?: number): SQL =>
  sql`select jsonb_array_elements_text(slice -> 'keys') as key from ${jobs}
    where ${isOf(jobs, id)} and status <> 'replaced' ${round ? sql`and slice -> 'round' = ${String(round)}::jsonb` : sql``}`;

/** Has the jobs that a dead or interrupted process left sent again. */
export async function reopenJobs(tx: Store, id: RunPolicyId): Promise<void> {
  await tx
    .update(jobs)
    .set({ status: "new" })
    .where(and(isOf(jobs, id), inArray(jobs.status, ["queued", "stopped"])));
}

export async function firstErrors(tx: Store, id: RunPolicyId, most: number): Promise<string[]> {
  const failed = await tx
    .select({ error: jobs.error })
    .from(jobs)
    .where(and(isOf(jobs, id), eq(jobs.status, "failed"), isNotNull(jobs.error)))
    .orderBy(jobs.id)
    .limit(most);
  return failed.flatMap(({ error }) => error?.split("\n") ?? []);
}

export interface LastError {
  run: string;
  job: number;
  error: string | null;
}

/** The error that each of these jobs last recorded. A job that never reached the database has none. */
export function lastErrors(tx: Store, jobIds: number[]): Promise<LastError[]> {
  // One parameter for all, since a dead-letter queue can hold more jobs than a statement takes parameters.
  const isAsked = sql`${jobs.id} = any(${`{${jobIds.join()}}`}::text::bigint[])`;
  return tx
    .select({ run: jobs.runId, job: jobs.id, error: jobs.error })
    .from(jobs)
    .where(and(isAsked, isNotNull(jobs.error)));
}

/** Keys that earlier jobs took up and did not finish, the most recently tried last. */
export async function troubledKeys(tx: Store, policy: string): Promise<string[]> {
  const unfinished = await tx
    .select({ keys: sql<string[] | null>`slice -> 'keys'` })
    .from(jobs)
    .where(and(eq(jobs.policy, policy), sql`status in ('queued', 'failed')`))
    .orderBy(desc(jobs.id))
    .limit(10_000);
  return [...new Set(unfinished.flatMap(({ keys }) => keys ?? []))].reverse();
}

/** Where the policy's last run of the same scope was when its deadline came. */
export async function lastStop(
  tx: Transaction,
  run: Run,
  policy: string,
  fingerprint: string,
): Promise<Slice | undefined> {
  const [stop] = await tx.rows<{ slice: Slice }>(sql`
    select coalesce(rest, slice) as slice from ${jobs}
    where policy = ${policy} and status = 'stopped' and run_id = (
      select run_id from ${runPolicies} as part join ${runs} as run on run.id = part.run_id
      where part.policy = ${policy} and fingerprint = ${fingerprint} and run.id <> ${run.id}
        and part.started_at > now() - interval '7 days'
        and group_key is not distinct from ${run.group ?? null} and tenant is not distinct from ${run.tenant ?? null}
      order by part.started_at desc limit 1)
    order by id limit 1`);
  return stop?.slice;
}
