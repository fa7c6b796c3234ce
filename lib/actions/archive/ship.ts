import { asFailure } from "../../core/errors.ts";
import { mustStop, wait } from "../../core/limits.ts";
import { sum } from "../../core/lists.ts";
import { verdictOf } from "../../engine/gates/index.ts";
import { FIRST_SIZING } from "../../engine/run/sizing.ts";
import { newTally, type Tally } from "../../engine/worker/tally.ts";
import type { Turn } from "../../engine/worker/task.ts";
import type { Policy } from "../../policy/types.ts";
import { autocommit, type Transaction } from "../../postgres/client/database.ts";
import { settlePace } from "../../rule/settle.ts";
import { firstSetAside, moveSome } from "../../saved/empty-aside.ts";
import { lastRecord, whatWaits } from "../../saved/waiting.ts";
import { addJobs, statusesOfSlice } from "../../state/jobs.ts";
import { takeLock } from "../../state/lock.ts";
import { readSignals } from "../../state/signals.ts";
import type { JobStatus, RunPolicyId, Slice } from "../../state/types.ts";
import { takeFile } from "./files.ts";
import { archiveOf } from "./index.ts";

/*
 * A job that deletes stops to write each file that is full, so it cannot get ahead of the archive, and it fails
 * where the archive does. When those jobs are over, one more writes the rest.
 */

type Attempt = Pick<Turn, "engine" | "run" | "jobId" | "limits"> & { policy: Policy };

const THE_REST: Slice = { kind: "archive" };

/** What waits is added up again after so many rows. */
const ROWS_PER_LOOK = 5_000;

/** Writes the files that are full or were begun, and with `isAll` the others too. Returns what stopped it, if anything. */
async function ship(attempt: Attempt, tally: Tally, isAll: boolean): Promise<JobStatus | undefined> {
  const { engine, run, policy, jobId, limits } = attempt;
  const details = archiveOf(policy);
  if (!details) return undefined;
  const id = { runId: run.id, policy: policy.name };
  const { database } = engine;
  // Rows that do not fill a file wait until the partitions have had the chance to fill it.
  let through: number | null = null;
  for (let steps = 0; ; steps++) {
    const file = await database.transaction((tx) => takeFile(tx, id, jobId, { through, takesOver: isAll }));
    const aside =
      file || through !== null
        ? undefined
        : await autocommit(database, (tx) => firstSetAside(tx, policy.name));
    if (file) {
      if (steps > 0 && mustStop(limits)) return "stopped";
      await (await import("./upload.ts")).upload(engine, details, file, limits);
    } else if (aside) {
      const stop = await passGates(attempt, steps === 0);
      if (stop) return stop;
      await moveSome(database, aside);
    } else {
      if (!isAll || through !== null) return undefined;
      through = await database.transaction(lastRecord);
      continue;
    }
    tally.progress++;
  }
}

/**
 * Emptying a partition loads the database as batches do, and can take hours, so a pause, `waitWhile` and a lagging
 * replica hold it back too. The cap and the rests do not: its rows were counted as one batch when it was detached.
 */
async function passGates(
  { engine: { database }, run, policy, jobId, limits }: Attempt,
  isFirst: boolean,
): Promise<JobStatus | undefined> {
  const pace = await settlePace(database, policy.pace);
  const signals = await autocommit(database, (tx) =>
    readSignals(tx, { runId: run.id, policy: policy.name }, jobId),
  );
  const { stop, waitMs } = verdictOf({
    ...signals,
    pace: { ...pace, rowsPerRun: undefined, pauseMs: 0 },
    limits,
    now: Date.now(),
    isAfterBatch: !isFirst,
    isOwedBatch: isFirst,
  });
  if (!stop && waitMs > 0) await wait(waitMs, limits);
  return stop;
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
    const stop = await ship(attempt, tally, true);
    return { ...tally, stop };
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
