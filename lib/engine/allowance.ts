import { sql } from "drizzle-orm";
import type { Guard } from "../policy/types.ts";
import { readCount, readShare } from "../policy/values/setting.ts";
import type { Table } from "../postgres/catalog/catalog.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import { countRows } from "../postgres/rows.ts";
import { aliased } from "../postgres/sql.ts";
import { countUpTo, estimateRows, extentOf } from "../rule/count.ts";
import { askOnce, queriesOf, settle } from "../rule/lookups.ts";
import { DEFAULT_SHARE, limitOfOther, shareOf } from "../state/budgets.ts";
import type { Budget } from "../state/schema.ts";

interface GuardLimits {
  maxShare?: number;
  maxRows?: number;
}

/** Rows go on expiring between the count and the approval. */
const APPROVAL_SLACK = 1.1;

/** The most rows that may match in a table or group of `size`. */
export function limitOf({ maxShare, maxRows }: GuardLimits, size: number): number {
  if (maxShare === undefined && maxRows === undefined) return limitOfOther(DEFAULT_SHARE, size);
  return Math.min(maxShare === undefined ? Infinity : shareOf(maxShare, size), maxRows ?? Infinity);
}

const WORTH_WORKERS = 500_000;

/**
 * Counts until the table is surely twice the size `needed` to pass, and only then believes the statistics.
 * So the verdict never rests on them, and the cost follows the matches rather than the table.
 */
export async function tableSize(tx: Transaction, table: Table, needed: number): Promise<number> {
  const enough = Math.max(10_000, Math.ceil(2 * needed));
  // A count with a limit gets no parallel workers.
  if (enough > WORTH_WORKERS && (await estimateRows(tx, table)) < enough)
    return countRows(tx, aliased(table));
  const counted = await countUpTo(tx, table, sql`true`, enough);
  return counted < enough ? counted : Math.max(counted, (await extentOf(tx, table)).rows);
}

/** What the guard allows in one run. It is plain data, so that a job can carry it. */
export interface Allowance {
  stated: GuardLimits;
  /** By budget: the size that an operator has seen and approved. */
  shown: Record<string, number>;
}

export async function readAllowance(
  database: Database,
  guard: Guard,
  approved: Budget[] = [],
): Promise<Allowance> {
  const answers = await askOnce(database, queriesOf([guard.maxShare, guard.maxRows]));
  return {
    stated: {
      maxShare: guard.maxShare && settle("guard.maxShare", guard.maxShare, readShare, answers),
      maxRows: guard.maxRows && settle("guard.maxRows", guard.maxRows, readCount, answers),
    },
    shown: Object.fromEntries(approved.map(({ group, matched, spent }) => [group, matched - spent])),
  };
}

export function budgetOf(
  { stated, shown }: Allowance,
  group: string,
  matched: number,
  size: number,
  limit = limitOf(stated, size),
): Budget {
  const allowed = Math.max(limit, Math.floor((shown[group] ?? 0) * APPROVAL_SLACK));
  return { group, matched, size, allowed, spent: 0, held: matched > allowed };
}
