import { inArray, type SQL, sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";
import { pauses } from "./schema.ts";
import type { Store } from "./types.ts";

export const ALL_POLICIES = "*";

export const pauseApplies = (policy: string): SQL =>
  sql`exists (select from ${pauses} where ${inArray(pauses.policy, [policy, ALL_POLICIES])})`;

export async function isPaused(tx: Transaction, policy: string): Promise<boolean> {
  return (await tx.rows(sql`select where ${pauseApplies(policy)}`)).length > 0;
}

/** A policy that is paused already keeps its time, and takes the new reason if there is one. */
export async function addPauses(tx: Store, policies: string[], reason?: string): Promise<void> {
  if (policies.length === 0) return;
  await tx
    .insert(pauses)
    .values([...new Set(policies)].map((policy) => ({ policy, reason })))
    .onConflictDoUpdate({
      target: pauses.policy,
      set: { reason: sql`coalesce(excluded.reason, ${pauses.reason})` },
    });
}

/** Without names, every pause. Returns those that it lifted. */
export function liftPauses(tx: Store, policies?: string[]): Promise<(typeof pauses.$inferSelect)[]> {
  return tx
    .delete(pauses)
    .where(policies ? inArray(pauses.policy, policies) : sql`true`)
    .returning();
}

export async function pausedPolicies(tx: Store): Promise<string[]> {
  const rows = await tx.select({ policy: pauses.policy }).from(pauses).orderBy(pauses.policy);
  return rows.map(({ policy }) => policy);
}
