import { and, isNotNull, sql } from "drizzle-orm";
import type { Database } from "../postgres/database.ts";
import { jobs } from "../state/schema.ts";
import type { DeadJob } from "./dlq.ts";

export interface JobError {
  run: string;
  job: number;
  error: string | null;
}

/** The error that each of these jobs last recorded. A job that never reached the database has none. */
export function jobErrors(database: Database, ids: number[]): Promise<JobError[]> {
  return database.transaction(
    (tx) =>
      tx
        .select({ run: jobs.runId, job: jobs.id, error: jobs.error })
        .from(jobs)
        .where(and(sql`${jobs.id} = any(${`{${ids.join()}}`}::text::bigint[])`, isNotNull(jobs.error))),
    { readOnly: true },
  );
}

/** Adds each job's last error, asking either the database (`jobErrors`) or the deployed producer. */
export async function withLastErrors(
  dead: DeadJob[],
  lookUp: (ids: number[]) => Promise<JobError[]>,
): Promise<DeadJob[]> {
  const ids = dead.flatMap(({ job }) => (job ? [job.job] : []));
  if (ids.length === 0) return dead;

  // The run is matched as well, because another database has other jobs under the same numbers.
  const errors = new Map((await lookUp(ids)).map(({ run, job, error }) => [`${run}/${job}`, error]));
  return dead.map((entry) => {
    const error = entry.job && errors.get(`${entry.job.run}/${entry.job.job}`);
    return error ? { ...entry, error } : entry;
  });
}
