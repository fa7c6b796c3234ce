import { sql } from "drizzle-orm";
import { RetentionError } from "../core/errors.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { pauseApplies } from "./pauses.ts";
import { isOf } from "./runs.ts";
import { jobs, runPolicies } from "./schema.ts";
import type { JobStatus, RunPolicyId } from "./types.ts";

/** What a job looks at before each batch. */
export interface Signals {
  paused: boolean;
  jobStatus: JobStatus;
  /** Acted on so far, by all of the policy's jobs in this run. */
  rows: number;
  /** Of the furthest replica. Zero where there is none, or the role lacks `pg_monitor`. */
  replicaLagMs: number;
}

export async function readSignals(tx: Transaction, id: RunPolicyId, jobId: number): Promise<Signals> {
  // A log archiver such as pg_receivewal replays nothing, so its lag only ever grows.
  const [signals] = await tx.rows<Signals>(sql`
    select ${pauseApplies(id.policy)} as paused, rows,
      (select status from ${jobs} where id = ${jobId}) as "jobStatus",
      (select coalesce(1000 * extract(epoch from max(replay_lag)), 0) from pg_stat_replication
        where replay_lsn is not null) as "replicaLagMs"
    from ${runPolicies} where ${isOf(runPolicies, id)}`);
  if (!signals) throw new RetentionError("permanent", "The run's record is gone.");
  return signals;
}
