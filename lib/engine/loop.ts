import { asFailure } from "../core/errors.ts";
import { mustStop, wait } from "../core/limits.ts";
import { autocommit } from "../postgres/client/database.ts";
import { isCancellation } from "../postgres/client/errors.ts";
import { settlePace } from "../rule/settle.ts";
import { readSignals } from "../state/signals.ts";
import type { JobStatus } from "../state/types.ts";
import { askGates } from "./gates.ts";
import type { Job } from "./job.ts";
import { batchRows, timeoutOf } from "./sizing.ts";
import { addOutcome } from "./tally.ts";
import type { Task, Turn } from "./task.ts";

/** The one loop. It does a task and all that follows from it, and asks the gates before each. */
export async function work(job: Job, first: Task): Promise<void> {
  const { tally } = job;
  const tasks = [first];
  while (!tally.stop && tasks.length > 0) {
    const turn = await takeTurn(job, tally.isAfterBatch);
    if (typeof turn === "string") return addOutcome(tally, { stop: turn });
    const outcome = (await (job.choreDue?.(turn) ?? tasks.shift())?.(turn)) ?? {};
    addOutcome(tally, outcome);
    tasks.unshift(...(outcome.next ?? []));
  }
}

/** Asks the gates, and waits if they say so. Returns what the next task may know, or the status in which to stop. */
async function takeTurn(job: Job, isAfterBatch: boolean): Promise<Turn | JobStatus> {
  const { engine, id, policy, jobId, limits, tally } = job;
  const stated = await settlePace(engine.database, policy.pace);
  const pace = job.isUnpaced ? { ...stated, rowsPerRun: undefined, pauseMs: 0 } : stated;
  const signals = await autocommit(engine.database, (tx) => readSignals(tx, id, jobId));
  const isOwedBatch = limits.atLeastOneBatch === true && !tally.hasBegun;
  const { stop, waitMs } = askGates({ ...signals, pace, limits, now: Date.now(), isAfterBatch, isOwedBatch });
  if (isAfterBatch) tally.restsUntil = Date.now() + pace.pauseMs;
  if (stop) return stop;
  if (waitMs > 0) {
    await wait(waitMs, limits);
    return takeTurn(job, false);
  }
  const room = job.isPrepaid ? Infinity : (pace.rowsPerRun ?? Infinity) - signals.rows;
  return {
    ...job,
    pace,
    rule: await job.readRule(),
    rowsInRun: signals.rows,
    batchRows: Math.min(batchRows(tally.sizing, pace.batchSize), room),
    timeoutMs: timeoutOf(tally.sizing),
    failed: tally.failedRows,
  };
}

/** Runs `attempt`, and puts whatever it throws on the job's tally. */
export async function catching({ tally, limits }: Job, attempt: () => Promise<void>): Promise<void> {
  try {
    await attempt();
  } catch (error) {
    if (isCancellation(error) && mustStop(limits)) tally.stop = "stopped";
    else Object.assign(tally, { stop: "failed", error: asFailure(error) });
  }
}
