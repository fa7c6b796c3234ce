import { RetentionError } from "../policy/errors.ts";
import type { Policy } from "../policy/types.ts";
import { blame } from "../postgres/blame.ts";
import { asFailure, isCancellation } from "../postgres/failure.ts";
import { addJobs, type Job, readJob, updateJob, WORKABLE } from "../state/jobs.ts";
import { writeLog } from "../state/log.ts";
import { applyMigrations, schemaExists } from "../state/migrate.ts";
import { type Run, readRun, updateRunPolicy } from "../state/runs.ts";
import type { JobStatus, Slice } from "../state/types.ts";
import { advance, messageFor } from "./advance.ts";
import { sumUpFailures } from "./failures.ts";
import type { JobMessage } from "./message.ts";
import type { Engine, Queue } from "./ports.ts";
import { prepare } from "./prepare.ts";
import type { JobOutcome } from "./reports.ts";
import { fingerprintOf, ruleOf } from "./rule.ts";
import { FIRST_SIZING, type Sizing } from "./sizing.ts";
import { heeding, mustStop, wait } from "./stopping.ts";
import { walk } from "./walk.ts";
import { Halt, type JobLimits, newTally, type Tally, type Work } from "./work.ts";

/** Lambda's own loop detection is off for the consumer, so this is what ends a runaway job. */
const MOST_CONTINUATIONS = 1_000;
/** A continuation that got nowhere counts for this many. */
const IDLE_CONTINUATION = 50;

/** What earlier jobs of this process learnt. */
const sizings = new WeakMap<Policy, Sizing>();

/** Does a job, as far as the limits allow. The message only points at it: all else is read as it is now. */
export async function consume(
  unhurried: Engine,
  queue: Queue,
  message: JobMessage,
  limits: JobLimits,
): Promise<JobOutcome> {
  const engine = heeding(unhurried, limits);
  const tally = newTally();
  try {
    const { run, job } = await lookUp(engine, message);
    const outcome = WORKABLE.includes(job.status)
      ? await takeUp(engine, queue, run, job, limits, tally)
      : SKIPPED;
    await advance(engine, queue, run, job.policy, limits);
    return outcome;
  } catch (error) {
    return { status: "failed", rows: tally.rows, error: asFailure(error) };
  }
}

const SKIPPED: JobOutcome = { status: "skipped", rows: 0 };

function lookUp(
  { database }: Engine,
  message: JobMessage,
): Promise<{ run: Run; job: Job & { fingerprint: string } }> {
  return database.transaction(async (tx) => {
    const isOurs = await schemaExists(tx);
    if (isOurs) await applyMigrations(tx, "additive");
    const run = isOurs ? await readRun(tx, message.run) : undefined;
    const job = run && (await readJob(tx, { runId: run.id, policy: message.policy }, message.job));
    if (!run || !job)
      throw new RetentionError("permanent", "This database has no record of the job.", "UnknownJob");
    return { run, job };
  });
}

interface Ending {
  status: JobStatus;
  rest?: Slice;
  key?: string[];
  error?: RetentionError;
}

async function takeUp(
  engine: Engine,
  queue: Queue,
  run: Run,
  job: Job & { fingerprint: string },
  limits: JobLimits,
  tally: Tally,
): Promise<JobOutcome> {
  const ending = await attempt(engine, run, job, limits, tally);
  const { status, rest } = ending;
  const hasProgressed = tally.rows > 0 || JSON.stringify(rest) !== JSON.stringify(job.rest ?? job.slice);
  const continuations = job.continuations + (hasProgressed ? 1 : IDLE_CONTINUATION);
  const runaway =
    status === "stopped" && continuations > MOST_CONTINUATIONS
      ? new RetentionError("permanent", "The job keeps running out of time without finishing.")
      : undefined;
  const failure = sumUpFailures({ key: ending.key ?? [] }, tally, ending.error ?? runaway);
  const id = { runId: run.id, policy: job.policy };

  await engine.database.transaction(async (tx) => {
    if (failure) {
      const failedRows = tally.failedRows.size || (job.slice.kind === "keys" ? job.slice.keys.length : 0);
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
      if (status === "stopped" && rest && !runaway && job.failures === 0)
        await addJobs(tx, id, [{ slice: rest, label: job.label }]);
    } else {
      const isLeft = status === "stopped" ? { status: "queued" as const, rest, continuations } : { status };
      await updateJob(tx, job.id, {
        error: null,
        failedRows: 0,
        leftBusy: job.leftBusy || tally.busy > 0,
        ...isLeft,
      });
    }
    if (job.status === "failed") await updateRunPolicy(tx, id, { finishedAt: null });
  });

  if (failure) return { status: "failed", rows: tally.rows, error: failure.error };
  if (status === "stopped") await queue.send([messageFor(run, job.policy, job)]);
  return {
    status: status === "done" ? "done" : status === "stopped" ? "continued" : "skipped",
    rows: tally.rows,
  };
}

async function attempt(
  engine: Engine,
  run: Run,
  job: Job & { fingerprint: string },
  limits: JobLimits,
  tally: Tally,
): Promise<Ending> {
  const policy = engine.file.policies.find(({ name }) => name === job.policy);
  if (!policy) return { status: "replaced" };
  let work: Work | undefined;
  const ended = (status: JobStatus, error?: RetentionError): Ending => {
    if (work) sizings.set(policy, work.sizing);
    return { status, error, rest: work?.rest, key: work?.rule.table.key };
  };

  try {
    if (fingerprintOf(policy) !== job.fingerprint) {
      await prepare(engine, run, policy, "enforced", limits);
      return ended("replaced");
    }
    const slice = job.rest ?? job.slice;
    work = {
      engine,
      run,
      id: { runId: run.id, policy: policy.name },
      jobId: job.id,
      rule: await ruleOf(engine, run, policy),
      limits,
      sizing: sizings.get(policy) ?? FIRST_SIZING,
      pace: { pauseMs: 0, replicaLagMs: Infinity },
      room: 0,
      rest: slice,
      held: new Set(),
      // Rows that were left behind are the busy ones, which only a search by key can catch.
      contended: slice.kind === "keys",
      tally,
    };
    await walk(work, slice);
    // The next job's first batch must keep its distance from this one's last.
    if (tally.owesPause) await wait(work.pace.pauseMs, limits);
    return ended("done");
  } catch (error) {
    if (error instanceof Halt) return ended(error.status);
    if (isCancellation(error) && mustStop(limits)) return ended("stopped");
    return ended("failed", work ? await blame(engine.database, work.rule, error) : asFailure(error));
  }
}
