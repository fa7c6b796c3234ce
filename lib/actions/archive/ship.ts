import { asFailure } from "../../core/errors.ts";
import { mustStop } from "../../core/limits.ts";
import { sum } from "../../core/lists.ts";
import type { Policy } from "../../policy/types.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { FIRST_SIZING } from "../../run/sizing.ts";
import { addJobs, statusesOfSlice } from "../../state/jobs.ts";
import { takeLock } from "../../state/lock.ts";
import type { RunPolicyId, Slice } from "../../state/types.ts";
import { newTally, type Tally } from "../../worker/tally.ts";
import type { Turn } from "../../worker/task.ts";
import { lastRecord, takeFile } from "./files.ts";
import { archiveOf } from "./index.ts";
import { moveSetAside } from "./partitions.ts";
import { whatWaits } from "./waiting.ts";

/*
 * A job that deletes stops to write each file that is full, so it cannot get ahead of the archive, and it fails
 * where the archive does. When those jobs are over, one more writes the rest.
 */

type Attempt = Pick<Turn, "engine" | "run" | "jobId" | "limits"> & { policy: Policy };

const THE_REST: Slice = { kind: "archive" };

/** What waits is added up again after so many rows. */
const ROWS_PER_LOOK = 5_000;

/** Writes the files that are full or were begun, and with `isAll` the others too. False where the limits came first. */
async function ship(
  { engine, run, policy, jobId, limits }: Attempt,
  tally: Tally,
  isAll: boolean,
): Promise<boolean> {
  const details = archiveOf(policy);
  if (!details) return true;
  const id = { runId: run.id, policy: policy.name };
  const { database } = engine;
  const moves = moveSetAside(database, policy.name);
  // Rows that do not fill a file wait until the partitions have had the chance to fill it.
  let through: number | null = null;
  for (let steps = 0; ; steps++) {
    const file = await database.transaction((tx) => takeFile(tx, id, jobId, { through, takesOver: isAll }));
    if (file && steps > 0 && mustStop(limits)) return false;
    if (file) await (await import("./upload.ts")).upload(engine, details, file, limits);
    else if ((await moves.next()).done) {
      if (!isAll || through !== null) return true;
      through = await database.transaction(lastRecord);
      continue;
    } else if (mustStop(limits)) return false;
    tally.progress++;
  }
}

/** Comes before each batch. A run that has done no `rows` yet writes all that earlier ones left. True if it wrote any file. */
export async function keepUp(attempt: Attempt, tally: Tally, rows: number): Promise<boolean> {
  const { progress, shipsAt } = tally;
  const done = tally.rows + sum(Object.values(tally.counts));
  if (done < shipsAt) return false;
  tally.shipsAt = done + ROWS_PER_LOOK;
  await ship(attempt, tally, done === 0 && rows === 0);
  return tally.progress > progress;
}

/** The last job. It never rejects. */
export async function shipTheRest(attempt: Attempt): Promise<Tally> {
  const tally = newTally(THE_REST, FIRST_SIZING);
  try {
    return (await ship(attempt, tally, true)) ? tally : { ...tally, stop: "stopped" };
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
