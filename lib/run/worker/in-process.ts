import { asFailure, type RetentionError, refused } from "../../core/errors.ts";
import { type Limits, mustStop, wait } from "../../core/limits.ts";
import { sum } from "../../core/lists.ts";
import { isPassing, retrying } from "../../core/retry.ts";
import type { Engine } from "../../engine/engine.ts";
import type { JobLimits } from "../../engine/job.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { endJobs, summariseJobs } from "../../state/jobs.ts";
import type { Run } from "../../state/runs.ts";
import { finish } from "../finish.ts";
import type { JobMessage, Queue, Runner } from "../message.ts";
import { failPolicy } from "../prepare.ts";
import { toQueue } from "../produce.ts";
import { withinLimits } from "../stopping.ts";
import type { JobOutcome } from "./consume.ts";
import { consume } from "./consume.ts";

/* The producer and the consumer in one process, with a list for a queue. */

export const DEFAULT_WORKERS = 2;

/** A long count leaves a second connection free, to see a pause. It is opened only then. */
export const connectionsFor = (workers: number): number => Math.max(2, workers);

/** There is no queue to wait on, so a failure that may pass gets only a few seconds. */
const RETRY_WAITS_MS = [500, 1_000, 2_000];

/** Policies run one after another, in the file's order, so that each sees what the last one left. */
export function inProcess(
  unlimited: Engine,
  { workers = DEFAULT_WORKERS, ...given }: Limits & { workers?: number },
): Runner {
  const whole = { ...given, isLocal: true };
  const engine = withinLimits(unlimited, whole);
  if (!Number.isInteger(workers) || workers < 1) {
    throw refused(`The number of workers must be a whole number from 1, not ${workers}.`);
  }
  const start: Runner["start"] = async (run, policy, mode, limits = whole) => {
    const id = { runId: run.id, policy: policy.name };
    let failure: RetentionError | undefined;
    if (!mustStop(limits)) {
      const waiting: JobMessage[] = [];
      const queue: Queue = {
        async send(messages, delaySeconds = 0) {
          if (delaySeconds === 0) return void waiting.push(...messages);
          await wait(1000 * delaySeconds, limits);
          waiting.unshift(...messages);
        },
      };
      await toQueue(engine, queue, limits).start(run, policy, mode);
      if (waiting.length === 0) return;
      failure = await drain(engine, run, policy.name, waiting, queue, workers, limits);
    }
    // Jobs that turn up now have nobody to do them.
    do {
      const { counts } = await autocommit(engine.database, async (tx) => {
        endJobs(tx, id, "stopped");
        return summariseJobs(tx, id);
      });
      // The database may have been away just when the job tried to record why it failed.
      if (failure && !counts.failed) await failPolicy(engine, run, policy, failure);
    } while (await finish(engine, run, policy.name, limits));
  };
  return { engine, limits: whole, start };
}

/** Works until the list is empty or the limits are met. Returns the last failure. */
async function drain(
  engine: Engine,
  run: Run,
  policy: string,
  waiting: JobMessage[],
  queue: Queue,
  workers: number,
  limits: Limits,
): Promise<RetentionError | undefined> {
  const { counts } = await autocommit(engine.database, (tx) => summariseJobs(tx, { runId: run.id, policy }));
  const total = (counts.new ?? 0) + (counts.queued ?? 0);
  const underWay = new Map<number, number>();
  const taken = new Set<number>();
  let failure: RetentionError | undefined;

  function tell(job: number, share: number): void {
    if (share < 1) underWay.set(job, Math.max(share, underWay.get(job) ?? 0));
    else underWay.delete(job);
    const done = taken.size - underWay.size + sum([...underWay.values()]);
    engine.observe({ type: "progress", runId: run.id, policy, share: Math.min(1, done / total) });
  }

  async function worker(): Promise<void> {
    while (taken.size === 0 || !mustStop(limits)) {
      const message = waiting.shift();
      if (!message) return;
      const atLeastOneBatch = taken.size === 0;
      taken.add(message.job);
      tell(message.job, 0);
      const onProgress = (share: number): void => tell(message.job, share);
      const outcome = await withRetries(engine, queue, message, { ...limits, atLeastOneBatch, onProgress });
      if (outcome.status === "failed") failure = outcome.error;
      if (outcome.status !== "continued") tell(message.job, 1);
    }
  }

  await Promise.all(Array.from({ length: workers }, worker));
  return failure;
}

async function withRetries(
  engine: Engine,
  queue: Queue,
  message: JobMessage,
  limits: JobLimits,
): Promise<JobOutcome> {
  async function attempt(): Promise<JobOutcome> {
    const outcome = await consume(engine, queue, message, limits);
    if (outcome.status === "failed") throw outcome.error;
    return outcome;
  }
  return retrying(attempt, isPassing, RETRY_WAITS_MS, limits).catch((error: unknown) => ({
    status: "failed",
    rows: 0,
    error: asFailure(error),
  }));
}
