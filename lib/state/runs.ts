import { and, eq, getTableColumns, type SQL, sql } from "drizzle-orm";
import type { PgColumn } from "drizzle-orm/pg-core";
import { RetentionError, refused } from "../core/errors.ts";
import { indexable } from "../core/indexable.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { texts } from "../postgres/sql.ts";
import type { Scope } from "../rule/groups.ts";
import { schemaExists } from "./migrate.ts";
import { runPolicies, runs } from "./schema.ts";
import type { RunDetails, RunPolicyId, Store } from "./types.ts";

export interface Run extends Scope {
  id: string;
  trigger: string;
  /** The run's clock, as the database wrote it. */
  now: string;
}

export type RunPolicy = typeof runPolicies.$inferSelect;

/** The guard has judged the policy, or it was found to be paused or disabled. Until then it has no fingerprint. */
export const hasBegun = ({ fingerprint }: Pick<RunPolicy, "fingerprint">): boolean =>
  fingerprint !== NOT_BEGUN.fingerprint;

export const NOT_BEGUN = { fingerprint: "" };

export const isOf = (table: { runId: PgColumn; policy: PgColumn }, { runId, policy }: RunPolicyId): SQL =>
  sql`(${eq(table.runId, runId)} and ${eq(table.policy, policy)})`;

const asRun = ({ id, trigger, group, tenant, startedAt }: typeof runs.$inferSelect): Run => ({
  id,
  trigger,
  now: startedAt,
  group: group ?? undefined,
  tenant: tenant ?? undefined,
});

/** Opens a run, or finds the one that `key` opened before. */
export async function openRun(
  tx: Transaction,
  { key, trigger, group, tenant }: Scope & { key?: string; trigger: string },
  policies: string[],
): Promise<Run> {
  const [row] = await tx.rows<typeof runs.$inferSelect>(sql`
    with opened as (
      insert into ${runs} (key, trigger, group_key, tenant)
      values (${key === undefined ? null : indexable(key)}, ${trigger}, ${group ?? null}, ${tenant ?? null})
      on conflict (key) do update set key = excluded.key
      returning id, trigger, group_key as group, tenant, started_at::text as "startedAt"
    ), parts as (
      insert into ${runPolicies} (run_id, policy, position)
      select id, policy, place - 1 from opened, unnest(${texts(policies)}) with ordinality as named (policy, place)
      on conflict do nothing)
    table opened`);
  if (!row) throw new RetentionError("transient", "The run could not be recorded.");
  return asRun(row);
}

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;

export async function readRun(tx: Store, runId: string): Promise<Run | undefined> {
  if (!UUID.test(runId)) return undefined;
  const [row] = await tx.select().from(runs).where(eq(runs.id, runId));
  return row && asRun(row);
}

export function readRunPolicies(
  tx: Store,
  runId: string,
  policy?: string,
): Promise<(RunPolicy & { durationMs: number })[]> {
  const { startedAt, finishedAt } = runPolicies;
  return tx
    .select({
      ...getTableColumns(runPolicies),
      // Commands that only read must also work on a schema that has not been migrated yet.
      details: sql<RunDetails>`coalesce(to_jsonb(run_policies) -> 'details', '{}')`,
      durationMs: sql<number>`round(1000 * extract(epoch from coalesce(${finishedAt}, clock_timestamp()) - ${startedAt}))`,
    })
    .from(runPolicies)
    .where(
      and(eq(runPolicies.runId, runId), policy === undefined ? undefined : eq(runPolicies.policy, policy)),
    )
    .orderBy(runPolicies.position);
}

type Changes = { [Key in keyof RunPolicy]?: RunPolicy[Key] | SQL };

export const updatingRunPolicy = (tx: Store, id: RunPolicyId, changes: Changes): SQL =>
  tx.update(runPolicies).set(changes).where(isOf(runPolicies, id)).getSQL();

export async function updateRunPolicy(tx: Store, id: RunPolicyId, changes: Changes): Promise<void> {
  await tx.execute(updatingRunPolicy(tx, id, changes));
}

export const withDetails = (details: RunDetails): SQL =>
  sql`details || ${JSON.stringify(details)}::text::jsonb`;

export interface ResourceCounts {
  deleted: number;
  gone: number;
  spared: number;
}

interface RunningTotals {
  rows: number;
  batches: number;
}

const withCounts = (counts: Record<string, number>): SQL =>
  sql`details || jsonb_build_object('counts', (
    select jsonb_object_agg(key, total) from (
      select key, sum(value::bigint) as total
      from (select * from jsonb_each(details -> 'counts') union all
        select * from jsonb_each(${JSON.stringify(counts)}::text::jsonb)) as amounts
      group by key) as totals))`;

export const addingCounts = (id: RunPolicyId, counts: Record<string, number>): SQL =>
  sql`update ${runPolicies} set details = ${withCounts(counts)} where ${isOf(runPolicies, id)}`;

/** Adds a batch to the policy's totals, and returns them. */
export async function countBatch(
  tx: Transaction,
  id: RunPolicyId,
  rows: number,
  { deleted, gone, spared }: ResourceCounts = { deleted: 0, gone: 0, spared: 0 },
  counts: Record<string, number> = {},
): Promise<RunningTotals> {
  const [totals] = await tx.rows<RunningTotals>(sql`
    update ${runPolicies} set rows = rows + ${rows}, batches = batches + ${Number(rows > 0)},
      resources_deleted = resources_deleted + ${deleted}, resources_gone = resources_gone + ${gone},
      resources_spared = resources_spared + ${spared},
      details = ${Object.values(counts).some(Boolean) ? withCounts(counts) : sql`details`}
    where ${isOf(runPolicies, id)} returning rows, batches`);
  if (!totals) throw new RetentionError("permanent", "The run's record is gone.");
  return totals;
}

export async function addWarning(tx: Store, id: RunPolicyId, warning: string): Promise<void> {
  const others = sql`coalesce(details -> 'warnings', '[]') - ${warning}::text`;
  await updateRunPolicy(tx, id, {
    details: sql`jsonb_set(details, '{warnings}', (${others}) || to_jsonb(${warning}::text))`,
  });
}

export async function requireRun(tx: Transaction, runId: string): Promise<Run> {
  const run = (await schemaExists(tx)) ? await readRun(tx, runId) : undefined;
  if (!run) throw refused(`There is no run "${runId}". "pg-retention status" lists recent ones.`);
  return run;
}
