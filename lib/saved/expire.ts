import { type SQL, sql } from "drizzle-orm";
import type { Database, Transaction } from "../postgres/client/database.ts";
import { autocommit } from "../postgres/client/database.ts";
import { troubleOf } from "../postgres/client/errors.ts";
import { expireRuns } from "../state/expire.ts";
import { asideTables, undoChanges, undoRows } from "../state/schema.ts";
import type { AsideRecord } from "./aside.ts";
import { asideTable } from "./aside.ts";

/** Removes some expired undo records, the partitions that nothing needs any more, and some old runs. True if there may be more. */
export async function expireSome(database: Database): Promise<boolean> {
  const [records, runs, partitions] = await autocommit(database, (tx) =>
    Promise.all([expireRecords(tx), expireRuns(tx, hasSavedRows), expiredAside(tx)]),
  );
  for (const partition of partitions) await dropAside(database, partition);
  return records + runs > 0;
}

const hasSavedRows = (runId: SQL): SQL =>
  sql`(exists (select from ${undoChanges} where run_id = ${runId}) or exists (select from ${asideTables} where run_id = ${runId}))`;

const expireRecords = (tx: Transaction): Promise<number> =>
  tx.affect(sql`
    with expired as (
      select id from ${undoChanges} where expires_at < now() order by expires_at limit 10 for update skip locked
    ), emptied as (
      delete from ${undoRows} where change_id in (table expired)
    )
    delete from ${undoChanges} where id in (table expired)`);

/** Those that nothing needs any more, and that this role may drop. */
const expiredAside = (tx: Transaction): Promise<Pick<AsideRecord, "id">[]> =>
  tx.rows(sql`select id from ${asideTables}
    where (expires_at > now()) is not true and not awaits_archive
      and not exists (select from pg_class where oid = to_regclass('retention.aside_' || id) and not pg_has_role(relowner, 'USAGE'))`);

/** One that is being read, as by a dump, is left to the next run. */
export async function dropAside(database: Database, record: Pick<AsideRecord, "id">): Promise<void> {
  try {
    await database.transaction(
      async (tx) => {
        const forgotten = await tx.affect(sql`delete from ${asideTables} where id = ${record.id}`);
        if (forgotten > 0) await tx.affect(sql`drop table if exists ${asideTable(record)}`);
      },
      { lockTimeoutMs: 50 },
    );
  } catch (error) {
    if (troubleOf(error) !== "busy") throw error;
  }
}
