import { sql } from "drizzle-orm";
import { sum } from "../../core/lists.ts";
import type { Hold } from "../../core/results.ts";
import type { Guard } from "../../policy/types.ts";
import { readCount, readShare } from "../../policy/values/setting.ts";
import type { Table } from "../../postgres/catalog/catalog.ts";
import { inside, type Transaction } from "../../postgres/client/database.ts";
import type { GroupValues } from "../../postgres/rows.ts";
import { countRows } from "../../postgres/rows.ts";
import { aliased } from "../../postgres/sql.ts";
import { countUpTo, estimateRows, extentOf } from "../../rule/count.ts";
import { deletedFrom, tableCountedAs } from "../../rule/family/links.ts";
import { groupId, groupLabel } from "../../rule/groups.ts";
import { askOnce, queriesOf, settle } from "../../rule/lookups.ts";
import { deletedTables, type Rule } from "../../rule/rule.ts";
import { type Budget, TABLE_BUDGET } from "../../state/budgets.ts";
import type { Matches } from "./survey.ts";

interface GuardLimits {
  maxShare?: number;
  maxRows?: number;
}

const DEFAULT_SHARE = 0.5;
const DEFAULT_FLOOR = 1_000;
/** Rows go on expiring between the count and the approval. */
const APPROVAL_SLACK = 1.1;

/** The most rows that may match in a table or group of `size`. */
export function limitOf({ maxShare, maxRows }: GuardLimits, size: number): number {
  // 0.29 * 100 is just under 29.
  const shareOf = (share: number): number => Math.floor(share * size + 1e-6);
  if (maxShare === undefined && maxRows === undefined) return Math.max(shareOf(DEFAULT_SHARE), DEFAULT_FLOOR);
  return Math.min(maxShare === undefined ? Infinity : shareOf(maxShare), maxRows ?? Infinity);
}

/** The guard's verdict on what matches. An `approved` hold raises the limit to the size that was shown. */
export async function judge(
  tx: Transaction,
  rule: Rule,
  guard: Guard,
  { groups, family, estimated = 0 }: Matches,
  approved: Budget[] = [],
): Promise<Budget[]> {
  const answers = await askOnce(inside(tx), queriesOf([guard.maxShare, guard.maxRows]));
  const limits = {
    maxShare: guard.maxShare && settle("guard.maxShare", guard.maxShare, readShare, answers),
    maxRows: guard.maxRows && settle("guard.maxRows", guard.maxRows, readCount, answers),
  };
  const shown = new Map(approved.map(({ group, matched, spent }) => [group, matched - spent]));
  const budget = (group: string, matched: number, size: number): Budget => {
    const allowed = Math.max(limitOf(limits, size), Math.floor((shown.get(group) ?? 0) * APPROVAL_SLACK));
    return { group, matched, size, allowed, spent: 0, held: matched > allowed };
  };

  const ofTable = async (name: string, table: Table, matched: number): Promise<Budget> =>
    budget(
      name,
      matched,
      await (estimated > 0
        ? estimateRows(tx, table)
        : tableSize(tx, table, matched / (limits.maxShare || DEFAULT_SHARE))),
    );

  const budgets =
    guard.per === "group"
      ? groups.map(({ values, matched, size }) => budget(groupId(values), matched, size))
      : [await ofTable(TABLE_BUDGET, rule.table, estimated + sum(groups.map(({ matched }) => matched)))];
  for (const table of deletedTables(rule)) {
    const matched = family[deletedFrom(table)];
    if (matched !== undefined) budgets.push(await ofTable(deletedFrom(table), table, matched));
  }
  return budgets;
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

export function holdOf({ group, matched, size, allowed }: Budget): Hold {
  const table = tableCountedAs(group);
  return { ...(table ? { table } : { group: groupLabel(JSON.parse(group)) }), matched, size, limit: allowed };
}

/** The budget is that of a whole table: the policy's own, or one of its family. */
export const holdsAll = (budget: string): boolean =>
  budget === TABLE_BUDGET || tableCountedAs(budget) !== undefined;

/** The groups that no held budget covers. */
export function unheld<T extends { values: GroupValues }>(groups: T[], held: ReadonlySet<string>): T[] {
  return [...held].some(holdsAll) ? [] : groups.filter(({ values }) => !held.has(groupId(values)));
}
