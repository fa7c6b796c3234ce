import { keepUp, shipTheRest } from "../../actions/archive/ship.ts";
import { asFailure } from "../../core/errors.ts";
import { type Limits, mustStop, wait } from "../../core/limits.ts";
import type { Policy } from "../../policy/types.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { isCancellation } from "../../postgres/client/errors.ts";
import { blame } from "../../rule/blame.ts";
import { movesOwnRows } from "../../rule/family/blockers.ts";
import { type Rule, wholeRule } from "../../rule/rule.ts";
import { settlePace } from "../../rule/settle.ts";
import type { Run } from "../../state/runs.ts";
import { readSignals } from "../../state/signals.ts";
import type { JobStatus, Slice } from "../../state/types.ts";
import { doTask, sweepsPieces } from "../batch/batch.ts";
import type { Engine } from "../engine.ts";
import { verdictOf } from "../gates/index.ts";
import { ruleOf } from "../run/rules.ts";
import { batchRows, FIRST_SIZING, firstSizing, timeoutOf } from "../run/sizing.ts";
import { sourceFor } from "../sources/index.ts";
import { type Piece, ROWS_PER_SEARCH } from "../sources/source.ts";
import { add, newTally, type Tally } from "./tally.ts";
import type { Task, Turn } from "./task.ts";

/** One attempt at one job. */
export interface Attempt {
  engine: Engine;
  run: Run;
  policy: Policy;
  jobId: number;
  limits: JobLimits;
  /** In place of the policy's own. */
  rule?: Rule;
  onBatch?: Turn["onBatch"];
}

export interface JobLimits extends Limits {
  /** The deadline waits a little for the first batch. */
  atLeastOneBatch?: boolean;
  onProgress?(share: number): void;
}

/** The waits before each later try at rows that were locked. */
const BUSY_WAITS_MS = [50, 400];
/** A rule that reads the clock finds new rows in every pass, so "until none is found" might never end. */
const MOST_PASSES_AT_MOVED_ROWS = 10;
const SPARSE_PIECE_ROWS = 50_000;

/** Goes over a slice, and again while that can still achieve something. It never rejects. */
export async function doJob(attempt: Attempt, slice: Slice): Promise<Tally> {
  if (slice.kind === "archive") return shipTheRest(attempt);
  const { engine, run, policy, limits } = attempt;
  // A timeout in an earlier run says nothing about this one.
  const learnt = engine.memory.sizings.get(policy.name);
  const tally = newTally(slice, learnt?.runId === run.id ? learnt.sizing : FIRST_SIZING);
  let rule: Rule | undefined;
  try {
    rule = attempt.rule ?? (await ruleOf(engine, run, policy));
    if (tally.sizing === FIRST_SIZING && !isLarge(slice)) tally.sizing = firstSizing(rule);
    for (let [passes, again] = [1, true]; again && !tally.stop; passes++) {
      const rowsBefore = tally.rows;
      await passOver(attempt, slice, tally);
      again = tally.rows > rowsBefore && passes < MOST_PASSES_AT_MOVED_ROWS && movesOwnRows(rule);
    }
    for (const waitMs of BUSY_WAITS_MS) {
      if (tally.stop || tally.busy.size === 0) break;
      await wait(waitMs * (1 + Math.random()), limits);
      await passOver(
        attempt,
        { kind: "keys", keys: [...tally.busy], large: isLarge(slice) || undefined },
        tally,
      );
    }
    // The next job's first batch must keep its distance from this one's last.
    if (!tally.stop && tally.isAfterBatch) {
      const { pauseMs } = await settlePace(engine.database, policy.pace);
      tally.restsUntil = Date.now() + pauseMs;
      await wait(pauseMs, limits);
    }
  } catch (error) {
    tally.stop = isCancellation(error) && mustStop(limits) ? "stopped" : "failed";
    if (tally.stop === "failed")
      tally.error = rule ? await blame(engine.database, rule, error).catch(asFailure) : asFailure(error);
  }
  if (!isLarge(slice)) engine.memory.sizings.set(policy.name, { runId: run.id, sizing: tally.sizing });
  return tally;
}

/** Takes piece after piece from the slice's source, and does the tasks that each leads to. */
async function passOver(attempt: Attempt, whole: Slice, tally: Tally): Promise<void> {
  tally.busy = new Set();
  const tasks: Task[] = [];
  let slice: Slice | undefined = whole;
  let shareLeft = 1;

  while (!tally.stop && (tasks.length > 0 || slice)) {
    const turn = await takeTurn(attempt, tally);
    if (typeof turn === "string") return add(tally, { stop: turn });

    if (tasks.length === 0 && slice) {
      tally.rest = slice;
      attempt.limits.onProgress?.(1 - shareLeft);
      const piece: Piece | undefined = await sourceFor(slice).next(
        turn.engine.database,
        turn.rule,
        slice,
        pieceRows(turn, tally) / tally.crowding,
      );
      if (piece?.partition) tasks.push({ kind: "partition", ...piece.partition });
      else if (piece)
        tasks.push({
          kind: "piece",
          piece: { ...piece, size: piece.size && Math.floor(piece.size * tally.crowding) },
          groups: piece.groups,
        });
      [slice, shareLeft] = [piece?.rest, shareLeft * (1 - (piece?.share ?? 1))];
    }
    const task = tasks.shift();
    const outcome = task ? await doTask(turn, task) : {};
    add(tally, outcome);
    tasks.unshift(...(outcome.next ?? []));
    if (tasks.length === 0 && slice && !tally.stop) Object.assign(tally, { hasBegun: true, rest: slice });
  }
}

/** Asks the gates, and waits if they say so. Returns what the next task may know, or the status in which to stop. */
async function takeTurn(
  attempt: Attempt,
  tally: Tally,
  isAfterBatch = tally.isAfterBatch,
): Promise<Turn | JobStatus> {
  const { engine, run, policy, jobId, limits } = attempt;
  const id = { runId: run.id, policy: policy.name };
  const pace = await settlePace(engine.database, policy.pace);
  const signals = await autocommit(engine.database, (tx) => readSignals(tx, id, jobId));
  const isOwedBatch = limits.atLeastOneBatch === true && !tally.hasBegun;
  const { stop, waitMs } = verdictOf({
    ...signals,
    pace,
    limits,
    now: Date.now(),
    isAfterBatch,
    isOwedBatch,
  });
  if (isAfterBatch) tally.restsUntil = Date.now() + pace.pauseMs;
  if (stop) return stop;
  if (await keepUp(attempt, tally, signals.rows)) return takeTurn(attempt, tally, isAfterBatch);
  if (waitMs > 0) {
    await wait(waitMs, limits);
    return takeTurn(attempt, tally, false);
  }
  return {
    ...attempt,
    id,
    pace,
    rule: attempt.rule ?? (await ruleOf(engine, run, policy)),
    batchRows: Math.min(
      batchRows(tally.sizing, pace.batchSize),
      isLarge(tally.rest) ? Infinity : (pace.rowsPerRun ?? Infinity) - signals.rows,
    ),
    timeoutMs: timeoutOf(tally.sizing),
    isLarge: isLarge(tally.rest),
    progress: tally.progress,
    contended: tally.contended,
    held: tally.held,
    busy: tally.busy,
    isTestDue: performance.now() >= tally.testAt,
    failed: tally.failedRows,
  };
}

const isLarge = (slice: Slice): boolean =>
  slice.kind === "requests" || (slice.kind === "keys" && slice.large === true);

function pieceRows(turn: Turn, { isSparse }: Tally): number {
  const rows = sweepsPieces(turn, wholeRule(turn.rule))
    ? turn.batchRows
    : Math.max(turn.batchRows, ROWS_PER_SEARCH);
  return isSparse ? SPARSE_PIECE_ROWS : rows;
}
