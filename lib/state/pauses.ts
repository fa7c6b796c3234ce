import { inArray, type SQL, sql } from "drizzle-orm";
import type { Pause } from "../core/results.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";
import { overlapsOid, readCatalog } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { texts } from "../postgres/sql.ts";
import { oidNamed, tableNamed } from "../rule/binder.ts";
import { iso } from "./past-runs.ts";
import { pauses, runPolicies } from "./schema.ts";
import type { Store } from "./types.ts";

export const ALL_POLICIES = "*";

export const pauseApplies = (policy: string): SQL =>
  sql`exists (select from ${pauses} where ${inArray(pauses.policy, [policy, ALL_POLICIES])})`;

export async function isPaused(tx: Transaction, policy: string): Promise<boolean> {
  return (await tx.rows(sql`select where ${pauseApplies(policy)}`)).length > 0;
}

/** A policy that is paused already keeps its time, and takes the new reason if there is one. */
export async function addPauses(
  tx: Store,
  policies: { name: string; table?: string }[],
  reason?: string,
): Promise<void> {
  if (policies.length === 0) return;
  await tx
    .insert(pauses)
    .values(policies.map(({ name: policy, table }) => ({ policy, table, reason })))
    .onConflictDoUpdate({
      target: pauses.policy,
      set: {
        reason: sql`coalesce(excluded.reason, ${pauses.reason})`,
        table: sql`coalesce(excluded.table_name, ${pauses.table})`,
      },
    });
}

/** A pause whose policy has left the file. */
export interface LeftPause extends Pause {
  policy: string;
  /** Null where nothing on record says which table the policy had. */
  table: string | null;
}

export const readLeftPauses = (tx: Transaction, { policies }: PolicyFile): Promise<LeftPause[]> =>
  // A command that only reads may meet a schema without the later columns.
  tx.rows(sql`select policy, reason, ${iso(sql`paused_at`)} as since, coalesce(to_jsonb(pauses) ->> 'table_name', (
      select to_jsonb(part) -> 'details' ->> 'table' from ${runPolicies} as part
      where part.policy = pauses.policy order by started_at desc limit 1)) as table
    from ${pauses} where policy <> all(${texts([ALL_POLICIES, ...policies.map((each) => each.name)])}) order by paused_at`);

/** A policy that has never run may be a paused one under a new name, if it has the same table. */
export async function inheritedPause(
  tx: Transaction,
  left: LeftPause[],
  policy: Policy,
): Promise<LeftPause | undefined> {
  if (left.length === 0) return undefined;
  const [catalog, runs] = await Promise.all([
    readCatalog(tx),
    tx.rows(sql`select from ${runPolicies}
      where policy = ${policy.name} and fingerprint <> '' and status not in ('paused', 'disabled', 'refused') limit 1`),
  ]);
  const own = await tableNamed(catalog, policy.table);
  return left.find(({ table }) => {
    const oid = table && oidNamed(catalog, table);
    // A policy for orphans has no table, and can be the new name only of another such.
    if (table !== null && (table === "") !== (policy.table === "")) return false;
    return runs.length === 0 && (!oid || !own || overlapsOid(own, oid));
  });
}

export const describeInherited = ({ policy, reason }: LeftPause): string =>
  `Policy "${policy}" has left the file while it was paused${reason ? ` (${reason})` : ""}, and this may be its new name. ` +
  `So this one is paused until "${policy}" is resumed.`;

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
