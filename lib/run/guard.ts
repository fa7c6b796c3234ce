import { sum } from "../core/lists.ts";
import type { Hold } from "../core/results.ts";
import { formatNumber } from "../core/words.ts";
import { budgetOf, readAllowance, tableSize } from "../engine/allowance.ts";
import type { Matches } from "../engine/survey.ts";
import type { Guard } from "../policy/types.ts";
import type { Table } from "../postgres/catalog/catalog.ts";
import { inside, type Transaction } from "../postgres/client/database.ts";
import { estimateRows } from "../rule/count.ts";
import { hasTriggers } from "../rule/family/watch.ts";
import { groupId, groupLabel } from "../rule/groups.ts";
import { deletedTables, isDatabaseStep, type Rule } from "../rule/rule.ts";
import {
  DATABASE_BUDGET,
  DEFAULT_SHARE,
  HOLD_REASONS,
  limitOfOther,
  TABLE_BUDGET,
} from "../state/budgets.ts";
import { tableCount, tableCountedAs } from "../state/counts.ts";
import type { Budget } from "../state/schema.ts";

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
  const allowance = await readAllowance(inside(tx), guard, approved);
  const { stated } = allowance;
  const shareOfOthers = Math.max(DEFAULT_SHARE, stated.maxShare ?? 0);
  const budget = (group: string, matched: number, size: number, limit?: number): Budget =>
    budgetOf(allowance, group, matched, size, limit);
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

export function holdOf({ group, matched, size, allowed }: Budget): Hold {
  if (group === DATABASE_BUDGET) return { unknownDatabase: true, matched: 0, size: 0, limit: 0 };
  const reason = HOLD_REASONS[group]?.(formatNumber(matched), formatNumber(size), formatNumber(allowed));
  if (reason) return { reason, matched, size, limit: allowed };
  const table = tableCountedAs(group);
  return { ...(table ? { table } : { group: groupLabel(JSON.parse(group)) }), matched, size, limit: allowed };
}
