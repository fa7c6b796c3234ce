import type { LastError } from "../state/jobs.ts";
import type { DeadJob } from "./dlq.ts";

/** Adds each job's last error, asking either the database or the deployed producer. */
export async function withLastErrors(
  dead: DeadJob[],
  lookUp: (ids: number[]) => Promise<LastError[]>,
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
