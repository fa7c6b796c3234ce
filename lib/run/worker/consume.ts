import { asFailure, RetentionError } from "../../core/errors.ts";
import type { Limits } from "../../core/limits.ts";
import { mustStop } from "../../core/limits.ts";
import type { Engine } from "../../engine/engine.ts";
import type { Job, JobLimits } from "../../engine/job.ts";
import { catching } from "../../engine/loop.ts";
import type { KeysSlice } from "../../engine/sources/keys.ts";
import type { Tally } from "../../engine/tally.ts";
import { newTally } from "../../engine/tally.ts";
import { doJob } from "../../jobs/index.ts";
import { isSamePolicy } from "../../policy/fingerprint.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { reachesOutside } from "../../rule/rule.ts";
import { hold } from "../../state/budgets.ts";
import { isAccepted, UNKNOWN_DATABASE } from "../../state/databases.ts";
import type { JobRecord } from "../../state/jobs.ts";
import { addJobs, readJob, updateJob, WORKABLE } from "../../state/jobs.ts";
import { writeLog } from "../../state/log.ts";
import { applyMigrations, isMigrated, schemaExists } from "../../state/migrate.ts";
import { type Run, readRun, updateRunPolicy } from "../../state/runs.ts";
import type { RunDetails } from "../../state/types.ts";
import { advance, messageFor } from "../advance.ts";
import type { JobMessage, Queue } from "../message.ts";
import { throwIfNewerJob } from "../message.ts";
import { prepare } from "../prepare.ts";
import { ruleOf } from "../rules.ts";
import { withinLimits } from "../stopping.ts";
import { vacuumAfter } from "../vacuum.ts";
import { withClosing } from "../window.ts";
import { delayedUntil } from "./delays.ts";
import { sumUpFailures } from "./failures.ts";
import { nextTry } from "./waiting.ts";

/** Lambda's own loop detection is off for the consumer, so this is what ends a runaway job. */
const MOST_CONTINUATIONS = 1_000;
/** A continuation that got nowhere counts for this many. */
const IDLE_CONTINUATION = 50;

export type JobOutcome = { rows: number; counts?: Record<string, number> } & (
  | /** `continued`: the rest is queued again. `skipped`: it was paused, held, replaced or already done. */
  { status: "done" | "continued" | "skipped" }
  | { status: "failed"; error: RetentionError }
);

type StoredJob = JobRecord & { fingerprint: string; details: RunDetails; isInAcceptedDatabase?: boolean };

/**
 * The life of a job: read it, do it as far as the limits allow, store how it ended, and move the run on.
 * The message only points at the job. All else is read as it is now.
 */
export async function consume(
  unlimited: Engine,
  prompt: Queue,
  message: JobMessage,
  given: JobLimits,
): Promise<JobOutcome> {
  const engine = withinLimits(unlimited, given);
  let outcome: JobOutcome = { status: "skipped", rows: 0 };
  try {
    const { run, job } = await lookUp(engine, message, given);
    const limits = withClosing(given, engine.file, run, job.policy, job.details);
    throwIfNewerJob(job, engine);
    let queue = prompt;
    if (WORKABLE.includes(job.status)) {
      const tally = await attempt(engine, run, job, limits);
      if (mustStop(limits)) queue = delayedUntil(prompt, tally.restsUntil);
      outcome = { ...outcome, rows: tally.rows };
      const delay = await nextTry(engine, { runId: run.id, policy: job.policy }, tally.stop, limits);
      outcome = await storeEnding(engine, run, job, tally, delay !== undefined);
      if (outcome.status === "continued") await queue.send([messageFor(run, job.policy, job)], delay);
    }
    await advance(engine, queue, run, job.policy, limits);
    if (!limits.isLocal) await vacuumAfter(engine, run, job.policy, limits);
    return outcome;
  } catch (error) {
    return { status: "failed", rows: outcome.rows, error: asFailure(error) };
  }
}

/** A run in one process has seen to the schema when it began. */
async function lookUp(
  { database }: Engine,
  message: JobMessage,
  { isLocal }: Limits,
): Promise<{ run: Run; job: StoredJob }> {
  const isOurs =
    isLocal ||
    (await isMigrated(database)) ||
    (await database.transaction(async (tx) => (await schemaExists(tx)) && applyMigrations(tx, "additive")));
  const id = { runId: message.run, policy: message.policy };
  const [run, job, isInAcceptedDatabase] = isOurs
    ? await autocommit(database, (tx) =>
        Promise.all([readRun(tx, id.runId), readJob(tx, id, message.job), isAccepted(tx)]),
      )
    : [];
  if (!run || !job)
    throw new RetentionError("permanent", "This database has no record of the job.", "UnknownJob");
  return { run, job: { ...job, isInAcceptedDatabase } };
}

async function attempt(engine: Engine, run: Run, stored: StoredJob, limits: JobLimits): Promise<Tally> {
  const tally = newTally(stored.rest ?? stored.slice);
  const policy = engine.file.policies.find(({ name }) => name === stored.policy);
  if (!policy) return { ...tally, stop: "replaced" };
  const id = { runId: run.id, policy: policy.name };
  const job: Job = {
    engine,
    run,
    policy,
    id,
    jobId: stored.id,
    limits,
    tally,
    readRule: () => ruleOf(engine, run, policy),
  };
  await catching(job, async () => {
    if (!isSamePolicy(stored.fingerprint, engine.file, policy)) {
      // The job was made under another version of the policy. That is counted again, and gets new jobs.
      await prepare(engine, run, policy, "enforced", limits);
      tally.stop = "replaced";
    } else if (!stored.isInAcceptedDatabase && reachesOutside(await job.readRule())) {
      await engine.database.transaction((tx) => hold(tx, id, [UNKNOWN_DATABASE]));
      tally.stop = "held";
    } else await doJob(job, tally.rest);
  });
  return tally;
}

async function storeEnding(
  engine: Engine,
  run: Run,
  job: JobRecord,
  tally: Tally,
  comesBack: boolean,
): Promise<JobOutcome> {
  const { stop = "done", rest, rows } = tally;
  const status = stop === "waiting" ? "stopped" : stop;
  const hasProgressed = tally.progress > 0 || JSON.stringify(rest) !== JSON.stringify(job.rest ?? job.slice);
  const continuations = job.continuations + (stop === "waiting" ? 0 : hasProgressed ? 1 : IDLE_CONTINUATION);
  const runaway =
    status === "stopped" && continuations > MOST_CONTINUATIONS
      ? new RetentionError("permanent", "The job keeps running out of time without finishing.")
      : undefined;
  const key = engine.memory.rules.get(job.policy)?.rule.table.key ?? [];
  const failure = sumUpFailures({ key }, tally, tally.error ?? runaway);
  const id = { runId: run.id, policy: job.policy };

  await engine.database.transaction(
    async (tx) => {
      if (failure) {
        const failedRows = tally.failedRows.size || ((job.slice as Partial<KeysSlice>).keys?.length ?? 0);
        const error = failure.error.message;
        await updateJob(tx, job.id, {
          status: "failed",
          error,
          failedRows,
          failures: job.failures + 1,
          continuations: 0,
        });
        await writeLog(
          tx,
          run,
          job.policy,
          failure.entries.map((entry) => ({ ...entry, job: job.id })),
        );
        // The retries of this job start at its failures. What lies beyond them must not wait for that.
        if (status === "stopped" && !runaway && job.failures === 0)
          addJobs(tx, id, [{ slice: rest, label: job.label }]);
      } else {
        const isLeft =
          status === "stopped"
            ? { status: comesBack ? ("queued" as const) : status, rest, continuations }
            : { status };
        await updateJob(tx, job.id, { error: null, failedRows: 0, leftBusy: tally.busy.size > 0, ...isLeft });
      }
      if (job.status === "failed") await updateRunPolicy(tx, id, { finishedAt: null });
    },
    { autocommit: !failure && job.status !== "failed" },
  );

  const done = { rows, ...(Object.values(tally.counts).some(Boolean) && { counts: tally.counts }) };
  if (failure) return { ...done, status: "failed", error: failure.error };
  return {
    ...done,
    status: status === "done" ? "done" : status === "stopped" && comesBack ? "continued" : "skipped",
  };
}
