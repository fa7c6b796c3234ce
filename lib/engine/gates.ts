import type { Limits } from "../core/limits.ts";
import { isClosed, mustStop } from "../core/limits.ts";
import { GRACE_MS } from "../postgres/client/watch.ts";
import type { SettledPace } from "../rule/settle.ts";
import { WORKABLE } from "../state/jobs.ts";
import type { Signals } from "../state/signals.ts";
import type { JobStatus } from "../state/types.ts";

/* Whether a job may take its next step. Each gate is a pure function of what is known before that step. */

export interface Facts extends Signals {
  pace: SettledPace;
  limits: Limits;
  /** Epoch milliseconds. */
  now: number;
  /** The last batch changed rows, and no wait has come since. */
  isAfterBatch: boolean;
  /** The deadline waits a little for this batch, so that a run which spent its time on counting still makes progress. */
  isOwedBatch: boolean;
}

/** A gate that returns nothing lets the batch go. */
type Gate = (facts: Facts) => { stop: JobStatus } | { waitMs: number } | undefined;

const cap: Gate = ({ rows, pace }) => (rows >= (pace.rowsPerRun ?? Infinity) ? { stop: "done" } : undefined);

/** A second delivery of the message has finished the job, or the job has been replaced. */
const ended: Gate = ({ jobStatus }) => (WORKABLE.includes(jobStatus) ? undefined : { stop: jobStatus });

const pause: Gate = ({ paused }) => (paused ? { stop: "paused" } : undefined);

/** Unlike the deadline, the window does not wait for a first batch. */
const window: Gate = ({ limits, now }) => (isClosed(limits, now) ? { stop: "stopped" } : undefined);

const deadline: Gate = ({ limits, now, isOwedBatch }) =>
  mustStop(limits, isOwedBatch ? 2 * GRACE_MS : 0, now) ? { stop: "stopped" } : undefined;

/** The job goes back to its queue, so that no consumer is paid to sleep. A `pace.pause` that is due comes first. */
const waitWhile: Gate = ({ pace, isAfterBatch }) =>
  pace.mustWait && !(isAfterBatch && pace.pauseMs > 0) ? { stop: "waiting" } : undefined;

const rest: Gate = ({ isAfterBatch, pace }) => (isAfterBatch ? { waitMs: pace.pauseMs } : undefined);

/** Lag slows a run and never stops it, since a replica may be delayed on purpose. */
const replicaLag: Gate = ({ isAfterBatch, replicaLagMs, pace }) =>
  isAfterBatch && replicaLagMs > pace.replicaLagMs ? { waitMs: 1_000 } : undefined;

const GATES: Gate[] = [cap, ended, pause, window, deadline, waitWhile, rest, replicaLag];

/** The first gate that says stop wins, and otherwise the longest wait. */
export function askGates(facts: Facts): { stop?: JobStatus; waitMs: number } {
  const verdicts = GATES.flatMap((gate) => gate(facts) ?? []);
  return {
    stop: verdicts.find((verdict) => "stop" in verdict)?.stop,
    waitMs: Math.max(0, ...verdicts.map((verdict) => ("waitMs" in verdict ? verdict.waitMs : 0))),
  };
}
