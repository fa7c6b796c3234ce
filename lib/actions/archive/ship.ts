import { asFailure } from "../../core/errors.ts";
import { mustStop } from "../../core/limits.ts";
import { sum } from "../../core/lists.ts";
import type { Policy } from "../../policy/types.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { FIRST_SIZING } from "../../run/sizing.ts";
import { addJobs, statusesOfSlice } from "../../state/jobs.ts";
import { takeLock } from "../../state/lock.ts";
import type { RunPolicyId, Slice } from "../../state/types.ts";
import type { Attempt } from "../../worker/job.ts";
import { newTally, type Tally } from "../../worker/tally.ts";
import { lastRecord, takeFile } from "./files.ts";
import { archiveOf } from "./index.ts";
import { whatWaits } from "./waiting.ts";

/*
 * A job that deletes stops to write each file that is full, so it cannot get ahead of the archive, and it fails
 * where the archive does. When those jobs are over, one more writes the rest.
 */

const THE_REST: Slice = { kind: "archive" };

/** What waits is added up again after so many rows. */
const ROWS_PER_LOOK = 5_000;

/** Writes the files that are full or were begun, and with `isAll` the others too. Returns whether it got to the end. */
async function ship({ engine, run, policy, jobId, limits }: Attempt, isAll: boolean, onFile = () => {}): Promise<boolean> {
  const details = archiveOf(policy);
  if (!details) return true;
  const id = { runId: run.id, policy: policy.name };
  const through = isAll ? await engine.database.transaction(lastRecord) : 0;
  for (let isFirst = true; ; isFirst = false) {
    const file = await engine.database.transaction((tx) => takeFile(tx, id, jobId, through));
    if (!file) return true;
    if (mustStop(limits) && !isFirst) return false;
    await (await import("./upload.ts")).upload(engine, details, file, limits);
    onFile();
  }
}

/** Comes before each batch. A run that has done no `rows` yet first writes all that earlier ones left. */
export async function keepUp(attempt: Attempt, tally: Tally, rows: number): Promise<boolean> {
  const done = tally.rows + sum(Object.values(tally.counts));
  if (done < tally.shipsAt) return true;
  const isFirst = tally.shipsAt === 0;
  tally.shipsAt = done + ROWS_PER_LOOK;
  return ship(attempt, isFirst && rows === 0, () => tally.progress++);
}

/** The last job. It never rejects. */
export async function shipTheRest(attempt: Attempt): Promise<Tally> {
  const tally = newTally(THE_REST, FIRST_SIZING);
  try {
    return (await ship(attempt, true, () => tally.progress++)) ? tally : { ...tally, stop: "stopped" };
  } catch (error) {
    return { ...tally, stop: "failed", error: asFailure(error) };
  }
}

/** For a policy whose jobs are over. True if there is a job for the rest now. One that did not get through is not repeated. */
export async function addLastJob(tx: Transaction, runId: string, policy: Policy): Promise<boolean> {
  const id: RunPolicyId = { runId, policy: policy.name };
  await takeLock(tx, runId, policy.name);
  const before = await statusesOfSlice(tx, id, THE_REST);
  const { any, own } = await whatWaits(tx, id);
  if (before.some((status) => status !== "done") || !(before.length === 0 ? any : own)) return false;
  await addJobs(tx, id, [{ slice: THE_REST, label: "what waits for the archive" }]);
  return true;
}
