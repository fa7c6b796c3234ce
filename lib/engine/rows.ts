import { asFailure } from "../core/errors.ts";
import { wait } from "../core/limits.ts";
import { blame } from "../rule/blame.ts";
import { movesOwnRows } from "../rule/family/blockers.ts";
import { wholeRule } from "../rule/rule.ts";
import { settlePace } from "../rule/settle.ts";
import type { Slice } from "../state/types.ts";
import { sweepsPieces, takePiece } from "./batch/batch.ts";
import type { Job } from "./job.ts";
import { work } from "./loop.ts";
import { keys, keysSlice } from "./sources/keys.ts";
import type { Source } from "./sources/source.ts";
import { ROWS_PER_SEARCH } from "./sources/source.ts";
import type { Outcome, Turn } from "./task.ts";
import { task } from "./task.ts";

/* Takes a slice of the policy's rows through batches: piece by piece, and then again for the rows that moved or were locked. */

/** The waits before each later try at rows that were locked. */
const BUSY_WAITS_MS = [50, 400];

/** A rule that reads the clock finds new rows in every pass, so "until none is found" might never end. */
const MOST_PASSES_AT_MOVED_ROWS = 10;

const SPARSE_PIECE_ROWS = 50_000;

export async function takeSlice<Own extends Slice>(
  job: Job,
  source: Pick<Source<Own>, "next">,
  slice: Own,
): Promise<void> {
  const { engine, policy, limits, tally } = job;
  const rule = await job.readRule();
  try {
    for (let [passes, again] = [1, true]; again && !tally.stop; passes++) {
      const rowsBefore = tally.rows;
      await passOver(job, source, slice);
      again = tally.rows > rowsBefore && passes < MOST_PASSES_AT_MOVED_ROWS && movesOwnRows(rule);
    }
    for (const waitMs of BUSY_WAITS_MS) {
      if (tally.stop || tally.busy.size === 0) break;
      await wait(waitMs * (1 + Math.random()), limits);
      // A job that was made for certain rows stays that job if it has to be continued.
      if (!job.isPrepaid) tally.rest = keysSlice([...tally.busy]);
      await passOver(job, keys, keysSlice([...tally.busy]), false);
    }
    // The next job's first batch must keep its distance from this one's last.
    if (!tally.stop && tally.isAfterBatch) {
      const { pauseMs } = await settlePace(engine.database, policy.pace);
      tally.restsUntil = Date.now() + pauseMs;
      await wait(pauseMs, limits);
    }
  } catch (error) {
    throw await blame(engine.database, rule, error).catch(asFailure);
  }
}

async function passOver<Own extends Slice>(
  job: Job,
  source: Pick<Source<Own>, "next">,
  whole: Own,
  isRest = true,
): Promise<void> {
  const { tally, limits } = job;
  tally.busy = new Set();
  let slice: Own | undefined = whole;
  let shareLeft = 1;
  async function takeNext(turn: Turn, from: Own): Promise<Outcome> {
    limits.onProgress?.(1 - shareLeft);
    const piece = await source.next(turn.engine.database, turn.rule, from, pieceRows(turn) / tally.crowding);
    [slice, shareLeft] = [piece?.rest, shareLeft * (1 - (piece?.share ?? 1))];
    if (!piece) return {};
    const size = piece.size && Math.floor(piece.size * tally.crowding);
    return takePiece(turn, { piece: { ...piece, size }, groups: piece.groups });
  }
  while (slice && !tally.stop) {
    if (slice !== whole) tally.hasBegun = true;
    if (isRest) tally.rest = slice;
    await work(job, task(takeNext, slice));
  }
}

function pieceRows(turn: Turn): number {
  if (turn.tally.isSparse) return SPARSE_PIECE_ROWS;
  return sweepsPieces(turn, wholeRule(turn.rule))
    ? turn.batchRows
    : Math.max(turn.batchRows, ROWS_PER_SEARCH);
}
