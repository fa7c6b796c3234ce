import { type SQL, sql } from "drizzle-orm";
import { asFailure } from "../core/errors.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import { troubleOf } from "../postgres/client/errors.ts";
import { list } from "../postgres/sql.ts";
import { expireRuns } from "../state/expire.ts";
import { isOf } from "../state/runs.ts";
import { asideTables, undoChanges, undoRows } from "../state/schema.ts";
import type { RunPolicyId } from "../state/types.ts";
import type { AsideRecord } from "./aside.ts";
import { asideTable } from "./aside.ts";

/** Removes some expired undo records and some old runs, and finds the partitions that nothing needs any more. */
export async function expireSome(
  tx: Transaction,
): Promise<{ mayBeMore: boolean; partitions: Pick<AsideRecord, "id" | "policy">[] }> {
  const [records, runs, partitions] = await Promise.all([
    expireRecords(tx),
    expireRuns(tx, hasSavedRows),
    expiredAside(tx),
  ]);
  return { mayBeMore: records + runs > 0, partitions };
}

/** When a policy's part in a run ends: all its records expire with the last, so that no family is ever half there. */
export function expireTogether(tx: Transaction, id: RunPolicyId): void {
  const tables = [undoChanges, asideTables];
  const last = sql`greatest(${list(tables.map((table) => sql`(select max(expires_at) from ${table} where ${isOf(table, id)})`))})`;
  for (const table of tables)
    tx.later(sql`update ${table} set expires_at = ${last} where id in (
      select id from ${table} where ${isOf(table, id)} and expires_at < ${last} for no key update skip locked)`);
}

/** Some of what this policy saved in this run can still be restored. */
export const isRestorable = (runId: SQL, policy: SQL): SQL =>
  sql`(${runId}, ${policy}) in (select run_id, policy from ${undoChanges} where expires_at > now())`;

const hasSavedRows = (runId: SQL): SQL =>
  sql`(exists (select from ${undoChanges} where run_id = ${runId}) or exists (select from ${asideTables} where run_id = ${runId}))`;

const expireRecords = (tx: Transaction): Promise<number> =>
  tx.affect(sql`
    with expired as (
      select id from ${undoChanges} where expires_at < now() and not ${isRestorable(sql`run_id`, sql`policy`)}
      order by expires_at limit 10 for update skip locked
    ), emptied as (
      delete from ${undoRows} where change_id in (table expired)
    )
    delete from ${undoChanges} where id in (table expired)`);

/** Those that nothing needs any more, and that this role may drop. */
const expiredAside = (tx: Transaction): Promise<Pick<AsideRecord, "id" | "policy">[]> =>
  tx.rows(sql`select id, policy from ${asideTables}
    where (expires_at > now()) is not true and not awaits_archive
      and not exists (select from pg_class where oid = to_regclass('retention.aside_' || id) and not pg_has_role(relowner, 'USAGE'))`);

const HAS_DEPENDENTS = "2BP01";

/** One that is being read, as by a dump, is left to the next run. Returns a warning where only a person can clear the way. */
export async function dropAside(
  database: Database,
  record: Pick<AsideRecord, "id">,
): Promise<string | undefined> {
  try {
    await database.transaction(
      async (tx) => {
        const forgotten = await tx.affect(sql`delete from ${asideTables} where id = ${record.id}`);
        if (forgotten > 0) await tx.affect(sql`drop table if exists ${asideTable(record)}`);
      },
      { lockTimeoutMs: 50 },
    );
  } catch (error) {
    if (asFailure(error).code === HAS_DEPENDENTS)
      return `retention.aside_${record.id} has expired and still holds its rows, because a view or another object depends on it. Drop that.`;
    if (troubleOf(error) !== "busy") throw error;
  }
  return undefined;
}
