import { sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";
import { isOf, type Run } from "./runs.ts";
import { cleanupLog } from "./schema.ts";
import type { RunPolicyId, Store } from "./types.ts";

export interface LogEntry {
  job?: number;
  group?: string;
  tenant?: string;
  rows: number;
  durationMs: number;
  error?: string;
}

export async function writeLog(
  tx: Transaction,
  run: Run,
  policy: string,
  entries: LogEntry[],
): Promise<void> {
  if (entries.length === 0) return;
  const scoped = entries.map((entry) => ({
    ...entry,
    group: entry.group ?? run.group,
    tenant: entry.tenant ?? run.tenant,
  }));
  await tx.affect(sql`
    insert into ${cleanupLog} (run_id, policy, trigger, job_id, group_key, tenant, rows, duration_ms, error)
    select ${run.id}::uuid, ${policy}::text, ${run.trigger}::text, *
    from json_to_recordset(${JSON.stringify(scoped)}::text::json)
      as entries (job bigint, "group" text, tenant text, rows bigint, "durationMs" float8, error text)`);
}

export async function hasLogged(tx: Store, id: RunPolicyId): Promise<boolean> {
  const entries = await tx
    .select({ id: cleanupLog.id })
    .from(cleanupLog)
    .where(isOf(cleanupLog, id))
    .limit(1);
  return entries.length > 0;
}
