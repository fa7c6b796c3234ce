import type { RetentionError } from "../policy/errors.ts";
import { type Cohort, type GroupFailure, settleGroups } from "../postgres/cohort.ts";
import type { Group } from "../postgres/groups.ts";
import type { Row } from "../postgres/rows.ts";
import type { Rule } from "../postgres/rule.ts";
import { GRACE_MS } from "../postgres/watch.ts";
import { WORKABLE } from "../state/jobs.ts";
import type { Run } from "../state/runs.ts";
import { readSignals } from "../state/signals.ts";
import type { JobStatus, RunPolicyId, Slice } from "../state/types.ts";
import { budgetName, unheld } from "./guard.ts";
import { type SettledPace, settlePace } from "./pace.ts";
import type { Engine, Limits } from "./ports.ts";
import { ruleOf } from "./rule.ts";
import { batchRows, type Sizing } from "./sizing.ts";
import { mustStop, wait } from "./stopping.ts";

/** One attempt at one job. */
export interface Work {
  engine: Engine;
  run: Run;
  id: RunPolicyId;
  jobId: number;
  /** As of the last checkpoint. */
  rule: Rule;
  limits: JobLimits;
  sizing: Sizing;
  /** As of the last checkpoint. */
  pace: SettledPace;
  /** Rows left under `pace.rowsPerRun`, as of the last checkpoint. */
  room: number;
  /** What is left of the job's slice. */
  rest: Slice;
  /** Budgets that ran out. */
  held: Set<string>;
  /** Set once a statement has met the application's locks: from then on, batches lock and skip. */
  contended: boolean;
  tally: Tally;
}

export interface JobLimits extends Limits {
  /** The deadline waits for one batch, so that a run whose counting used up its time still gets on. */
  atLeastOneBatch?: boolean;
  onProgress?(share: number): void;
}

export interface Tally {
  rows: number;
  batches: number;
  /** The last batch changed rows, so `pace.pause` is due. */
  owesPause: boolean;
  /** In this pass over the slice. */
  busy: number;
  blocked: number;
  /** Rows that were busy or failed, one by one, since a batch last got through. */
  streak: number;
  /** By key. */
  failedRows: Map<string, RowFailure>;
  failedGroups: Map<string, GroupFailure>;
}

export interface RowFailure {
  row: Row;
  tenant?: string;
  error: RetentionError;
}

export const newTally = (): Tally => ({
  rows: 0,
  batches: 0,
  owesPause: false,
  busy: 0,
  blocked: 0,
  streak: 0,
  failedRows: new Map(),
  failedGroups: new Map(),
});

/** Ends a job between batches, in the status that it names. Not a failure. */
export class Halt extends Error {
  readonly status: JobStatus;

  constructor(status: JobStatus) {
    super(status);
    this.status = status;
  }
}

const LAG_PAUSE_MS = 1_000;

/** Comes before every batch: rests if it should, halts if it must, and reads the pace and the rule afresh. */
export async function checkpoint(work: Work): Promise<void> {
  const { engine, limits, tally } = work;
  const { database } = engine;
  const look = () => database.transaction((tx) => readSignals(tx, work.id, work.jobId));

  work.pace = await settlePace(database, work.rule.policy.pace);
  let signals = await look();
  const restMs = Math.max(
    work.pace.pauseMs,
    signals.replicaLagMs > work.pace.replicaLagMs ? LAG_PAUSE_MS : 0,
  );
  work.room = (work.pace.rowsPerRun ?? Infinity) - signals.rows;
  if (work.room <= 0) throw new Halt("done");
  if (tally.owesPause && restMs > 0) {
    await wait(restMs, limits);
    signals = await look();
  }
  tally.owesPause = false;

  if (!WORKABLE.includes(signals.jobStatus)) throw new Halt(signals.jobStatus);
  if (signals.paused) throw new Halt("paused");
  const isOwedBatch = limits.atLeastOneBatch && tally.batches === 0;
  if (mustStop(limits, isOwedBatch ? 2 * GRACE_MS : 0)) throw new Halt("stopped");
  work.rule = await ruleOf(engine, work.run, work.rule.policy);
}

export const batchSize = ({ sizing, pace, room }: Work): number =>
  Math.min(batchRows(sizing, pace.batchSize), room);

/** The groups as their lookups stand now, less those that are held or whose lookups fail. */
export async function cohortsOf(work: Work, groups: Group[]): Promise<Cohort[]> {
  const { cohorts, failures } = await settleGroups(
    work.engine.database,
    work.rule,
    work.run.now,
    unheld(groups, work.held),
  );
  for (const failure of failures) work.tally.failedGroups.set(budgetName(failure.group.values), failure);
  return cohorts;
}
