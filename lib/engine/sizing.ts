import { sum } from "../core/lists.ts";
import type { Rule } from "../rule/rule.ts";
import { deletedTables } from "../rule/rule.ts";
/** What has been learnt about how many rows make a short transaction. */
export interface Sizing {
  rows: number;
  /** The quickest batch so far: roughly what one costs however few its rows. */
  quickestMs: number;
  timeouts: number;
}

const TARGET_MS = 100;
const FIRST_FAMILY_ROWS = 5_000;
const MOST_ROWS = 100_000;
const FIRST_TIMEOUT_MS = 2_000;
export const LAST_TIMEOUT_MS = 32_000;

export const FIRST_SIZING: Sizing = { rows: 500, quickestMs: Infinity, timeouts: 0 };

/** Fewer rows where the statistics say that each takes many others with it. */
export function firstSizing(rule: Rule): Sizing {
  const rowsEach =
    sum(deletedTables(rule).map(({ estimatedRows }) => estimatedRows)) /
    (rule.table.estimatedRows || Infinity);
  return {
    ...FIRST_SIZING,
    rows: Math.min(FIRST_SIZING.rows, Math.max(1, Math.ceil(FIRST_FAMILY_ROWS / rowsEach))),
  };
}

/** A stated size is kept to, except that it too is halved by each timeout. */
export const batchRows = ({ rows, timeouts }: Sizing, stated?: number): number =>
  stated === undefined ? rows : Math.ceil(stated / 2 ** timeouts);

export const timeoutOf = ({ timeouts }: Sizing): number =>
  Math.min(FIRST_TIMEOUT_MS * 2 ** timeouts, LAST_TIMEOUT_MS);

/** `ms` covers the whole transaction, so cascades and triggers count. */
export function afterBatch(sizing: Sizing, rows: number, ms: number): Sizing {
  const quickestMs = Math.min(sizing.quickestMs, ms);
  // Where even small batches are slow, shrinking them only multiplies that cost.
  const target = quickestMs > TARGET_MS ? Math.min(2 * quickestMs, FIRST_TIMEOUT_MS / 2) : TARGET_MS;
  // A batch that found little says nothing about what a row costs: it was quick or slow for another reason.
  const grown = Math.max(sizing.rows, (rows * target) / ms);
  const shrunk = ((rows < sizing.rows / 10 ? sizing.rows : rows) * target) / ms;
  const next = Math.min(ms > target ? shrunk : grown, 2 * sizing.rows, MOST_ROWS);
  return { ...sizing, quickestMs, rows: Math.max(1, Math.round(next)) };
}

/** The limit doubles as the batch halves, in case it is not the rows that are slow. */
export function afterTimeout(sizing: Sizing): Sizing {
  const isLast = timeoutOf(sizing) === LAST_TIMEOUT_MS;
  return { ...sizing, rows: Math.ceil(sizing.rows / 2), timeouts: sizing.timeouts + (isLast ? 0 : 1) };
}
