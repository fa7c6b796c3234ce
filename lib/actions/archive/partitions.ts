import { eq, sql } from "drizzle-orm";
import { type AsideRecord, asideTable, dropAside } from "../../partitions/aside.ts";
import { readCatalog, type Table } from "../../postgres/catalog/catalog.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { inPages } from "../../postgres/rows.ts";
import { extentOf } from "../../postgres/rule/count.ts";
import { list } from "../../postgres/sql.ts";
import { asideTables } from "../../state/schema.ts";
import { undoFor } from "../../state/undo.ts";
import { sweptDeletion } from "../../undo/record-deletion.ts";
import { layoutsOf } from "./record.ts";

/*
 * The rows of a partition that was set aside are moved into records, and wait there like any others. Moved, and not
 * copied: so what is left in it is what is still to do, whatever a dump or an erasure does to the rows' addresses.
 */

const PAGES_PER_MOVE = 256;

/** Empties the policy's partitions that wait for its archive, a few pages each time that it is asked. */
export async function* moveSetAside(database: Database, policy: string): AsyncGenerator<void> {
  const records = await database.transaction((tx) =>
    tx.select().from(asideTables).where(sql`policy = ${policy} and awaits_archive`).orderBy(asideTables.id),
  );
  for (const record of records) {
    const table = await database.transaction((tx) => tableOf(tx, record));
    for (let from: number | undefined = 0; table && from !== undefined; ) {
      const start: number = from;
      from = await database.transaction((tx) => move(tx, record, table, start));
      yield;
    }
    if (table && record.expiresAt === null) await dropAside(database, record);
  }
}

/** Undefined where another worker has finished with it meanwhile. */
async function tableOf(tx: Transaction, record: AsideRecord): Promise<Table | undefined> {
  if (!(await lock(tx, record))) return undefined;
  const [found] = await tx.rows<{ oid: string }>(
    sql`select ${`retention.aside_${record.id}`}::text::regclass::oid::text as oid`,
  );
  return found && (await readCatalog(tx)).table(found.oid);
}

/** Keeps a restore and other workers off it, if it still waits. `undo` is how much longer a restore may bring it back. */
async function lock(
  tx: Transaction,
  { id }: AsideRecord,
): Promise<{ day: string; undo: string | null } | undefined> {
  const [waiting] = await tx.rows<{ day: string; undo: string | null }>(sql`
    select set_aside_at::date::text as day, case when expires_at > now() then (expires_at - now())::text end as undo
    from ${asideTables} where id = ${id} and awaits_archive for update`);
  return waiting;
}

/** Returns the page at which to go on, unless it is empty now. */
async function move(
  tx: Transaction,
  record: AsideRecord,
  table: Table,
  from: number,
): Promise<number | undefined> {
  const waiting = await lock(tx, record);
  if (!waiting) return undefined;
  const { runId, policy, origin } = record;
  const swept = sweptDeletion(table, true);
  const [{ types = [] } = {}] = await layoutsOf(tx, [swept.change]);
  const change = { ...swept.change, schema: origin.table.schema, table: origin.table.name };
  const rows = sql`table _moved`;
  const archived = { ...change, root: undefined, archive: { types, day: waiting.day } };
  const to = from + PAGES_PER_MOVE;
  const [moved] = await tx.rows<{ rows: number }>(
    sql`with ${list([
      sql`_moved as (delete from ${asideTable(record)} where ${inPages(table, { from, to })} returning ${swept.returning})`,
      ...(await undoFor({ runId, policy }, null)(tx, [{ change: archived, rows }])),
      ...(waiting.undo ? await undoFor({ runId, policy }, waiting.undo)(tx, [{ change, rows }]) : []),
    ])} select count(*) as rows from _moved`,
  );
  const own = eq(asideTables.id, record.id);
  await tx
    .update(asideTables)
    .set({ rows: sql`greatest(rows - ${moved?.rows ?? 0}, 0)` })
    .where(own);

  if (to < (await extentOf(tx, table)).pages) return to;
  if ((await tx.rows(sql`select from ${asideTable(record)} limit 1`)).length > 0) return 0;
  await tx.update(asideTables).set({ awaitsArchive: false, rows: 0 }).where(own);
  return undefined;
}
