import { blocksItself, canBeBlocked, movesOwnRows, withoutBlocked } from "../postgres/blocked.ts";
import type { Cohort } from "../postgres/cohort.ts";
import { findByKey } from "../postgres/find.ts";
import type { Row } from "../postgres/rows.ts";
import { leavesDatabase } from "../postgres/rule.ts";
import type { Slice } from "../state/types.ts";
import { actOnRows, canSweep, sweep } from "./batch.ts";
import { ROWS_PER_SEARCH } from "./split.ts";
import { wait } from "./stopping.ts";
import { rowsOf, type SearchSlice, type Stretch, stretchesOf } from "./stretch.ts";
import { batchSize, checkpoint, cohortsOf, type Work } from "./work.ts";

/** The waits before each later pass at rows that were locked. What is still busy then is the next run's. */
const LATER_PASSES_MS = [50, 400];
/** A rule that reads the clock finds new rows in every pass, so "until none is found" might never end. */
const MOST_PASSES_AT_MOVED_ROWS = 10;
/** Where fewer rows match than this, a search of a long stretch gathers fuller batches than sweeps would. */
const SPARSE_SHARE = 0.25;
const SPARSE_STRETCH_ROWS = 50_000;

/** Goes over a slice, and again while that can still achieve something. */
export async function walk(work: Work, slice: Slice): Promise<void> {
  const { tally } = work;
  const waits = [...LATER_PASSES_MS];
  for (let passes = 1; ; passes++) {
    const rowsBefore = tally.rows;
    Object.assign(tally, { busy: 0, blocked: 0 });
    await checkpoint(work);
    await (slice.kind === "keys" ? passOverKeys(work, slice.keys) : pass(work, slice));

    const mayHaveFreed = tally.blocked > 0 && blocksItself(work.rule);
    const mayHaveMoved = passes < MOST_PASSES_AT_MOVED_ROWS && movesOwnRows(work.rule);
    if (tally.rows > rowsBefore && (mayHaveFreed || mayHaveMoved)) continue;
    const waitMs = tally.busy > 0 ? waits.shift() : undefined;
    if (waitMs === undefined) return;
    await wait(waitMs * (1 + Math.random()), work.limits);
  }
}

async function passOverKeys(work: Work, keys: string[]): Promise<void> {
  const rows = await work.engine.database.transaction((tx) => findByKey(tx, work.rule, keys));
  // The producer sized such a job to fill its calls.
  await inBatches(work, rows, () =>
    leavesDatabase(work.rule) ? (work.pace.batchSize ?? rows.length) : batchSize(work),
  );
}

async function pass(work: Work, slice: SearchSlice): Promise<void> {
  const { rule } = work;
  let last: Stretch | undefined;
  function stretchRows(): number {
    if (last && last.found < SPARSE_SHARE * last.size) return SPARSE_STRETCH_ROWS;
    return Math.max(batchSize(work), canSweep(work, { rule, steps: rule.steps }) ? 0 : ROWS_PER_SEARCH);
  }

  for await (const stretch of stretchesOf(work.engine.database, rule, slice, stretchRows)) {
    work.rest = stretch.rest;
    work.limits.onProgress?.(stretch.share);
    if (last) await checkpoint(work);
    last = stretch;
    for (const cohort of await cohortsOf(work, stretch.groups)) {
      if (!(await sweep(work, cohort, stretch))) await search(work, cohort, stretch);
    }
    work.tally.batches ||= 1;
  }
}

async function search(work: Work, cohort: Cohort, stretch: Stretch): Promise<void> {
  const { database } = work.engine;
  const passed = (row: { position?: string[] } | undefined): void => {
    if (stretch.rest.kind === "oldest-first" && row)
      work.rest = { kind: "oldest-first", after: row.position };
  };
  for await (const found of rowsOf(database, cohort, stretch)) {
    const rows = canBeBlocked(cohort)
      ? await database.transaction((tx) => withoutBlocked(tx, cohort, found), { revisits: true })
      : found;
    work.tally.blocked += found.length - rows.length;
    await inBatches(work, rows, () => batchSize(work), passed);
    passed(found.at(-1));
    if (found.length === ROWS_PER_SEARCH) await checkpoint(work);
  }
}

async function inBatches<T extends Row>(
  work: Work,
  rows: T[],
  size: () => number,
  passed?: (row: T | undefined) => void,
): Promise<void> {
  const untried = rows.filter(({ key }) => !work.tally.failedRows.has(key));
  for (let from = 0; from < untried.length; ) {
    if (work.tally.batches > 0) await checkpoint(work);
    const batch = untried.slice(from, from + size());
    await actOnRows(work, batch);
    passed?.(batch.at(-1));
    from += batch.length;
  }
}
