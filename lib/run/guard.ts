import { sql } from "drizzle-orm";
import { sum } from "../core/lists.ts";
import type { Hold } from "../core/results.ts";
import type { Matches } from "../engine/survey.ts";
import type { Guard } from "../policy/types.ts";
import { readCount, readShare } from "../policy/values/setting.ts";
import type { Table } from "../postgres/catalog/catalog.ts";
import { inside, type Transaction } from "../postgres/client/database.ts";
import { countRows } from "../postgres/rows.ts";
import { aliased } from "../postgres/sql.ts";
import { countUpTo, estimateRows, extentOf } from "../rule/count.ts";
import { hasTriggers } from "../rule/family/watch.ts";
import { groupId, groupLabel } from "../rule/groups.ts";
import { askOnce, queriesOf, settle } from "../rule/lookups.ts";
import { deletedTables, isDatabaseStep, type Rule } from "../rule/rule.ts";
import { DATABASE_BUDGET, DEFAULT_SHARE, limitOfOther, shareOf, TABLE_BUDGET } from "../state/budgets.ts";
import { tableCount, tableCountedAs } from "../state/counts.ts";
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

/**
 * The guard's verdict on what matches, and the share that it allows of any table that turns up later. An `approved` hold raises
 * the limit to the size that was shown.
 */
export async function judge(
  tx: Transaction,
  rule: Rule,
  guard: Guard,
  { groups, family, estimated = 0 }: Matches,
  approved: Budget[] = [],
): Promise<{ budgets: Budget[]; shareOfOthers?: number }> {
  const answers = await askOnce(inside(tx), queriesOf([guard.maxShare, guard.maxRows]));
  const stated = {
    maxShare: guard.maxShare && settle("guard.maxShare", guard.maxShare, readShare, answers),
    maxRows: guard.maxRows && settle("guard.maxRows", guard.maxRows, readCount, answers),
  };
  const shareOfOthers = Math.max(DEFAULT_SHARE, stated.maxShare ?? 0);
  const shown = new Map(approved.map(({ group, matched, spent }) => [group, matched - spent]));
  const budget = (group: string, matched: number, size: number, limit = limitOf(stated, size)): Budget => {
    const allowed = Math.max(limit, Math.floor((shown.get(group) ?? 0) * APPROVAL_SLACK));
    return { group, matched, size, allowed, spent: 0, held: matched > allowed };
  };
  const sizeOf = (table: Table, matched: number): Promise<number> =>
    estimated > 0
      ? estimateRows(tx, table)
      : tableSize(tx, table, matched / Math.min(stated.maxShare || 1, DEFAULT_SHARE));
  const total = estimated + sum(groups.map(({ matched }) => matched));
  const budgets =
    guard.per === "group"
      ? groups.map(({ values, matched, size }) => budget(groupId(values), matched, size))
      : [budget(TABLE_BUDGET, total, await sizeOf(rule.table, total))];
  const underAll = deletedTables({
    ...rule,
    steps: rule.steps.filter(isDatabaseStep).filter(({ takesAll }) => takesAll),
  });
  const counted = deletedTables(rule).filter(({ oid }) => oid in family);
  budgets.push(
    ...(await Promise.all(
      counted.map(async (table) => {
        const matched = family[table.oid] ?? 0;
        const size = await sizeOf(table, matched);
        const limit = underAll.includes(table) ? undefined : limitOfOther(shareOfOthers, size);
        return budget(tableCount("deleted", table), matched, size, limit);
      }),
    )),
  );
  // What triggers will delete cannot be counted beforehand, so approving such a hold lifts it.
  const isCounted = ({ group }: Budget): boolean =>
    budgets.some((each) => each.group === group) && !hasTriggers(rule);
  const lifted = approved
    .filter((each) => tableCountedAs(each.group) && !isCounted(each))
    .filter((each) => !budgets.some(({ group, held }) => held && group === each.group))
    .map((each) => ({ ...each, allowed: Number.MAX_SAFE_INTEGER, spent: 0, held: false }));
  return {
    budgets: [...budgets.filter(({ group }) => !lifted.some((each) => each.group === group)), ...lifted],
    shareOfOthers: guard.per === "table" ? shareOfOthers : undefined,
  };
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
  if (group === DATABASE_BUDGET) return { unknownDatabase: true, matched: 0, size: 0, limit: 0 };
  const table = tableCountedAs(group);
  return { ...(table ? { table } : { group: groupLabel(JSON.parse(group)) }), matched, size, limit: allowed };
}
