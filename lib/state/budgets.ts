import type { SQL } from "drizzle-orm";
import { and, eq, sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";
import type { GroupValues } from "../postgres/rows.ts";
import { texts } from "../postgres/sql.ts";
import { groupId } from "../rule/groups.ts";
import { isOf, type RunPolicy } from "./runs.ts";
import type { Budget } from "./schema.ts";
import { budgets, runPolicies } from "./schema.ts";
import type { RunPolicyId, Store } from "./types.ts";

/** The `group` of the budget for a whole table. */
export const TABLE_BUDGET = "[]";

export async function replaceBudgets(tx: Transaction, id: RunPolicyId, granted: Budget[]): Promise<void> {
  await tx.delete(budgets).where(isOf(budgets, id));
  addBudgets(tx, id, granted);
}

/** A budget that the run has already stays as it is. */
export function addBudgets(tx: Transaction, id: RunPolicyId, granted: Budget[]): void {
  if (granted.length > 0) tx.later(sql`${inserting(id, granted)} on conflict do nothing`);
}

const inserting = (id: RunPolicyId, some: Budget[]): SQL => sql`
  insert into ${budgets} (run_id, policy, group_values, matched, size, allowed, spent, held)
  select ${id.runId}::uuid, ${id.policy}::text, *
  from json_to_recordset(${JSON.stringify(some)}::text::json)
    as granted ("group" text, matched bigint, size bigint, allowed bigint, spent bigint, held boolean)`;

export const storingSpent = (id: RunPolicyId, drawn: Budget[]): SQL =>
  sql`${inserting(id, drawn)} on conflict (run_id, policy, group_values) do update set spent = excluded.spent`;

/** Spends, and returns the budgets that could not afford it. If there are any, the caller rolls back. */
export async function spend(
  tx: Transaction,
  id: RunPolicyId,
  amounts: Map<string, number>,
): Promise<Budget[]> {
  const spent = await tx.rows<Budget>(sql`
    update ${budgets} set spent = spent + amount::bigint
    from unnest(${texts([...amounts.keys()])}, ${texts([...amounts.values()].map(String))}) as spending (name, amount)
    where ${isOf(budgets, id)} and group_values = name
    returning group_values as group, matched, size, allowed, spent, held or spent > allowed as held`);
  return spent.filter(({ held }) => held);
}

/** What the guard allows the tables beside the policy's own. */
export interface OtherTables {
  tableBudgets: Budget[];
  /** For a table that has no budget yet. Null where the guard does not judge those. */
  shareOfOthers: number | null;
}

export async function readOtherTables(tx: Transaction, id: RunPolicyId): Promise<OtherTables> {
  const [found] = await tx.rows<OtherTables>(sql`
    select details -> 'shareOfOthers' as "shareOfOthers", to_json(array(
      select to_json(budget) from (
        select group_values as group, matched, size, allowed, spent, held from ${budgets}
        where ${isOf(budgets, id)} and group_values like 'table %') as budget)) as "tableBudgets"
    from ${runPolicies} where ${isOf(runPolicies, id)}`);
  return found ?? { tableBudgets: [], shareOfOthers: null };
}

export async function hold(tx: Transaction, id: RunPolicyId, overdrawn: Budget[]): Promise<void> {
  await tx.affect(sql`${inserting(
    id,
    overdrawn.map((budget) => ({ ...budget, spent: 0, held: true })),
  )}
    on conflict (run_id, policy, group_values) do update set held = true, matched = excluded.matched`);
}

/** The `group` of the hold on a database that has not been approved for outside actions. */
export const DATABASE_BUDGET = "database";

/** The budget counts the policy's own rows: those of its table, or of one group. */
const countsOwnRows = (budget: string): boolean => budget.startsWith("[");

/** The budget is not that of one group. */
export const holdsAll = (budget: string): boolean => budget === TABLE_BUDGET || !countsOwnRows(budget);

export const DEFAULT_SHARE = 0.5;
export const DEFAULT_FLOOR = 1_000;

// 0.29 * 100 is just under 29.
export const shareOf = (share: number, size: number): number => Math.floor(share * size + 1e-6);

/** The most rows that a table other than the policy's own may lose. */
export const limitOfOther = (share: number, size: number): number =>
  Math.max(DEFAULT_FLOOR, shareOf(share, size));

export function heldBudgets(tx: Store, id: RunPolicyId): Promise<Budget[]> {
  return tx
    .select()
    .from(budgets)
    .where(and(isOf(budgets, id), eq(budgets.held, true)))
    .orderBy(budgets.group);
}

/** Those that an approval releases: the held ones, and what is left of those that earlier approvals released. */
export async function budgetsToApprove(
  tx: Store,
  id: RunPolicyId,
  { details, rows }: RunPolicy,
): Promise<Budget[]> {
  const found = await tx
    .select()
    .from(budgets)
    .where(
      and(
        isOf(budgets, id),
        sql`(${budgets.held} or ${budgets.group} = any(${texts(details.approved ?? [])}))`,
      ),
    );
  // Rows that were picked for calls, and have not gone, will be drawn again.
  return found.map((each) =>
    each.held || !countsOwnRows(each.group) ? each : { ...each, spent: Math.min(each.spent, rows) },
  );
}

/** For a budget that ran out: what matches now is the size that an operator is shown, and approves. */
export async function recount(
  tx: Store,
  id: RunPolicyId,
  group: string,
  stillMatching: number,
): Promise<void> {
  await tx
    .update(budgets)
    .set({ matched: sql`${budgets.spent} + ${stillMatching}` })
    .where(and(isOf(budgets, id), eq(budgets.group, group)));
}

/** The groups that no held budget covers. */
export function unheld<T extends { values: GroupValues }>(groups: T[], held: ReadonlySet<string>): T[] {
  return [...held].some(holdsAll) ? [] : groups.filter(({ values }) => !held.has(groupId(values)));
}

/** The budgets that are about no table, by their `group`, each with what a hold on it says. The names are stored. */
export const HOLD_REASONS: Record<string, (matched: string, size: string, limit: string) => string> = {
  notices: (matched, size, limit) =>
    `${matched} of ${size} rows are due a notice, and the guard allows ${limit}`,
  orphans: (matched, size, limit) =>
    `${matched} of ${size} are orphans that are due, and the guard allows ${limit}`,
  "first orphans": (matched, size) =>
    `${matched} of ${size} are orphans that are due, and this policy has never deleted any`,
  "nothing named": (matched, size) =>
    `${matched} of ${size} are orphans that are due, and no row names anything here`,
  missing: (matched, size) =>
    `${matched} of the ${size} that rows name are missing from the store, so one of the two may be the wrong one`,
};
