import type { ArchiveDetails } from "../../actions/archive/index.ts";
import { mustStop } from "../../core/limits.ts";
import { sum } from "../../core/lists.ts";
import type { Job, JobKind } from "../../engine/job.ts";
import { work } from "../../engine/loop.ts";
import { newTally } from "../../engine/tally.ts";
import { archiveOf } from "../../policy/action.ts";
import type { Action } from "../../policy/types.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { firstSetAside, moveSome } from "../../saved/empty-aside.ts";
import { lastRecord, whatWaits } from "../../saved/waiting.ts";
import { addJobs, statusesOfSlice } from "../../state/jobs.ts";
import { takeLock } from "../../state/lock.ts";
import type { JobStatus, Slice } from "../../state/types.ts";
import { takeFile } from "./files.ts";

/*
 * A job that deletes stops to write each file that is full, so it cannot get ahead of the archive, and it fails where the
 * archive does. When those jobs are over, one more writes the rest.
 */

const THE_REST: Slice = { kind: "archive" };

/** What waits is added up again after so many rows. */
const ROWS_PER_LOOK = 5_000;

export const archive: JobKind = {
  takes: ({ kind }) => kind === THE_REST.kind,

  async do(job) {
    job.tally.stop = await writeFiles(job, true, () => job.tally.progress++);
  },

  chores(policy) {
    if (!archiveOf(policy)) return undefined;
    let looksAt = 0;
    return ({ tally, rowsInRun }) => {
      const done = tally.rows + sum(Object.values(tally.counts));
      if (done < looksAt) return undefined;
      looksAt = done + ROWS_PER_LOOK;
      // A run that has done no rows yet writes all that earlier runs left.
      return async (turn) => {
        let steps = 0;
        await writeFiles(turn, done === 0 && rowsInRun === 0, () => steps++);
        return { progress: steps };
      };
    };
  },

  /** A last job that failed is not repeated in the same run. */
  async addLast(database, run, policy) {
    if (!archiveOf(policy)) return false;
    const id = { runId: run.id, policy: policy.name };
    return database.transaction(async (tx) => {
      const [, before, { any, own }] = await Promise.all([
        takeLock(tx, run.id, policy.name),
        statusesOfSlice(tx, id, THE_REST),
        whatWaits(tx, id),
      ]);
      if (before.some((status) => status !== "done") || !(before.length === 0 ? any : own)) return false;
      addJobs(tx, id, [{ slice: THE_REST, label: "what waits for the archive" }]);
      return true;
    });
  },
};

/** Writes the files that are full or were begun, and with `isAll` the others too. Returns what stopped it, if anything. */
async function writeFiles(job: Job, isAll: boolean, onStep: () => void): Promise<JobStatus | undefined> {
  const { engine, id, policy, jobId, limits } = job;
  const { database } = engine;
  const details = archiveOf(policy) as (Action & ArchiveDetails) | undefined;
  // Emptying a partition loads the database as batches do, and can take hours, so it asks the gates.
  const moving: Job = {
    ...job,
    tally: newTally(THE_REST),
    limits: { ...limits, atLeastOneBatch: true },
    choreDue: undefined,
    isUnpaced: true,
  };
  // Rows that do not fill a file wait until the partitions have had the chance to fill it.
  let through: number | null = null;
  for (let steps = 0; details; steps++) {
    const file = await database.transaction((tx) => takeFile(tx, id, jobId, { through, takesOver: isAll }));
    const aside =
      file || through !== null
        ? undefined
        : await autocommit(database, (tx) => firstSetAside(tx, policy.name));
    if (file) {
      if (steps > 0 && mustStop(limits)) return "stopped";
      await (await import("./upload.ts")).upload(engine, details, file, limits);
    } else if (aside) {
      await work(moving, async () => {
        await moveSome(database, aside);
        return { batch: { rows: 0, size: 1, ms: 1, counts: {} } };
      });
      if (moving.tally.stop) return moving.tally.stop;
    } else {
      if (!isAll || through !== null) break;
      through = await database.transaction(lastRecord);
      continue;
    }
    onStep();
  }
  return undefined;
}
