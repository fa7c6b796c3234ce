import { RetentionError } from "../core/errors.ts";
import { addCounts } from "../core/lists.ts";
import { groupId } from "../rule/groups.ts";
import type { GroupFailure } from "../rule/settle.ts";
import type { JobStatus, Slice } from "../state/types.ts";
import type { Sizing } from "./sizing.ts";
import { afterBatch, afterTimeout, FIRST_SIZING } from "./sizing.ts";
import { ROWS_PER_SEARCH } from "./sources/source.ts";
import type { Outcome, RowFailure } from "./task.ts";

/** All the state of one attempt at a job. Tasks only read it. */
export interface Tally {
  rows: number;
  counts: Record<string, number>;
  /** Batches that changed something. */
  progress: number;

  /** Some batch has committed, or some piece is behind us. */
  hasBegun: boolean;
  isAfterBatch: boolean;
  /** When the pause after the last batch ends, in epoch milliseconds. */
  restsUntil: number;
  sizing: Sizing;
  /** A statement has met the application's locks, so rows are claimed one by one, skipping the busy. */
  contended: boolean;
  /** The last piece had so few matches that searching a long one gathers fuller batches than sweeps would. */
  isSparse: boolean;
  /** How many times more rows a piece has had than stale statistics said. */
  crowding: number;
  /** Rows that were busy or failed, one by one, since a batch last got through. */
  streak: number;
  /** The keys of rows that were locked, in this pass over the slice. */
  busy: Set<string>;
  /** The guard's budgets that ran out. */
  held: Set<string>;
  /** What the job's first rehearsal did to other tables. The guard does not hold its row part-way for that much. */
  rehearsed?: Record<string, number>;
  failedRows: Map<string, RowFailure>;
  failedGroups: Map<string, GroupFailure>;

  /** What is left of the job's slice. */
  rest: Slice;
  /** Why the job ends before its slice does. */
  stop?: JobStatus;
  error?: RetentionError;
}

export const newTally = (rest: Slice, sizing = FIRST_SIZING): Tally => ({
  rows: 0,
  counts: {},
  progress: 0,

  hasBegun: false,
  isAfterBatch: false,
  restsUntil: 0,
  sizing,
  contended: false,
  isSparse: false,
  crowding: 1,
  streak: 0,
  busy: new Set(),
  held: new Set(),
  failedRows: new Map(),
  failedGroups: new Map(),

  rest,
});

const SPARSE_SHARE = 0.25;

/** So many rows in a row mean that the trouble is not theirs, and that going on would take hours. */
const LONGEST_STREAK = { busy: 50, faulty: 2_000, slow: 5 };

export function addOutcome(tally: Tally, outcome: Outcome): void {
  const { batch, found, trouble, alone } = outcome;
  if (batch) {
    tally.rows += batch.rows;
    tally.counts = addCounts(tally.counts, batch.counts);
    tally.sizing = afterBatch(tally.sizing, batch.size, batch.ms);
    tally.hasBegun = true;
  }
  tally.progress += outcome.progress ?? 0;
  tally.isAfterBatch = Boolean(batch?.size);
  if (batch?.size) [tally.streak, tally.progress] = [0, tally.progress + 1];
  if (found?.of) {
    tally.isSparse = found.rows < SPARSE_SHARE * found.of;
    tally.crowding *= Math.max(1, found.rows / found.of);
  }
  if (trouble === "slow") tally.sizing = afterTimeout(tally.sizing);
  if (trouble === "busy") tally.contended = true;
  if (trouble && alone && ++tally.streak > LONGEST_STREAK[trouble]) {
    const message = `gave up after ${tally.streak} rows in a row: ${alone.message}`;
    tally.error = new RetentionError(alone.kind, message, alone.code);
  }

  // Busy rows beyond these are found again as leftovers.
  for (const { key } of outcome.busy ?? []) if (tally.busy.size < ROWS_PER_SEARCH) tally.busy.add(key);
  for (const budget of outcome.held ?? []) tally.held.add(budget);
  tally.rehearsed ??= outcome.rehearsed;
  for (const failure of outcome.failedRows ?? []) tally.failedRows.set(failure.row.key, failure);
  for (const failure of outcome.failedGroups ?? [])
    tally.failedGroups.set(groupId(failure.group.values), failure);

  tally.rest = outcome.rest ?? tally.rest;
  tally.stop = tally.error ? "failed" : outcome.stop;
}
