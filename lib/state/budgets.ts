import { and, eq, inArray, sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";
import { texts } from "../postgres/sql.ts";
import { isOf } from "./runs.ts";
import { budgets } from "./schema.ts";
import type { RunPolicyId, Store } from "./types.ts";

export type Budget = Omit<typeof budgets.$inferSelect, keyof RunPolicyId>;

/** The `group` of the budget for a whole table. */
export const TABLE_BUDGET = "[]";

export async function replaceBudgets(tx: Transaction, id: RunPolicyId, granted: Budget[]): Promise<void> {
  await tx.delete(budgets).where(isOf(budgets, id));
  await addBudgets(tx, id, granted);
}

/** A budget that the run has already stays as it is. */
export async function addBudgets(tx: Transaction, id: RunPolicyId, granted: Budget[]): Promise<void> {
  if (granted.length === 0) return;
  await tx.affect(sql`
    insert into ${budgets} (run_id, policy, group_values, matched, size, allowed, held)
    select ${id.runId}::uuid, ${id.policy}::text, *
    from json_to_recordset(${JSON.stringify(granted)}::text::json)
      as granted ("group" text, matched bigint, size bigint, allowed bigint, held boolean)
    on conflict do nothing`);
}

/** Spends, and returns the budgets that could not afford it. If there are any, the caller rolls back. */
export async function spend(
  tx: Transaction,
  id: RunPolicyId,
  amounts: Map<string, number>,
): Promise<string[]> {
  const spent = await tx.rows<{ group: string; over: boolean }>(sql`
    update ${budgets} set spent = spent + amount::bigint
    from unnest(${texts([...amounts.keys()])}, ${texts([...amounts.values()].map(String))}) as spending (name, amount)
    where ${isOf(budgets, id)} and group_values = name
    returning group_values as group, held or spent > allowed as over`);
  return spent.filter(({ over }) => over).map(({ group }) => group);
}

export async function hold(tx: Store, id: RunPolicyId, groups: string[]): Promise<void> {
  await tx
    .update(budgets)
    .set({ held: true })
    .where(and(isOf(budgets, id), inArray(budgets.group, groups)));
}

export function heldBudgets(tx: Store, id: RunPolicyId): Promise<Budget[]> {
  return tx
    .select()
    .from(budgets)
    .where(and(isOf(budgets, id), eq(budgets.held, true)))
    .orderBy(budgets.group);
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
