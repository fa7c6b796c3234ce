import { eq, type SQL, sql } from "drizzle-orm";
import { readCatalog, type Table } from "../postgres/catalog/catalog.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import { inPages } from "../postgres/rows.ts";
import { ALWAYS, list } from "../postgres/sql.ts";
import { asideTables } from "../state/schema.ts";
import { type AsideRecord, asideTable } from "./aside.ts";
import { dropAside } from "./expire.ts";
import { sweptDeletion } from "./record-deletion.ts";
import { layoutsOf } from "./record-for-archive.ts";
import { undoFor } from "./records.ts";

/*
 * The rows of a partition that was set aside are moved into records, and wait there like any others. Moved, and not
 * copied: so what is left in it is what is still to do, whatever a dump or an erasure does to the rows' addresses.
 */

/** A move makes one record, and a file cannot take part of one. So the values in TOAST count too. */
const MOVE = { pages: 256, bytes: 8_000_000 };

/** The first of the policy's partitions that wait for its archive. */
export async function firstSetAside(tx: Transaction, policy: string): Promise<AsideRecord | undefined> {
  const [record] = await tx
    .select()
    .from(asideTables)
    .where(sql`policy = ${policy} and awaits_archive`)
    .orderBy(asideTables.id)
    .limit(1);
  return record;
}

/** Moves its next few pages. One that is then empty is dropped, unless a restore may attach it again. */
export async function moveSome(database: Database, record: AsideRecord): Promise<void> {
  const isEmptied = await database.transaction((tx) => advance(tx, record));
  if (isEmptied && record.expiresAt === null) await dropAside(database, record);
}

interface Emptying {
  day: string;
  /** How much longer a restore may bring it back. */
  undo: string | null;
  /** Stored, or a large partition would spend each short run on the pages that earlier ones have emptied. */
  nextPage: number;
}

/** Keeps a restore and other workers off it. Undefined where one of them has finished with it meanwhile. */
async function lock(tx: Transaction, { id }: AsideRecord): Promise<Emptying | undefined> {
  const [waiting] = await tx.rows<Emptying>(sql`
    select (set_aside_at at time zone 'UTC')::date::text as day, case when expires_at > now() then (expires_at - now())::text end as undo,
      coalesce((origin ->> 'nextPage')::bigint, 0) as "nextPage"
    from ${asideTables} where id = ${id} and awaits_archive for update`);
  return waiting;
}

/** True if that has emptied it. */
async function advance(tx: Transaction, record: AsideRecord): Promise<boolean> {
  const waiting = await lock(tx, record);
  if (!waiting) return false;
  const [{ oid = "", pages = 0, bytes = 0 } = {}] = await tx.rows<{
    oid: string;
    pages: number;
    bytes: number;
  }>(sql`
    select aside::oid::text as oid, pg_relation_size(aside) / current_setting('block_size')::int as pages,
      pg_table_size(aside) as bytes
    from cast(${`retention.aside_${record.id}`}::text as regclass) as aside`);
  const table = await (await readCatalog(tx)).table(oid);
  const fitting = Math.floor((MOVE.bytes * pages) / Math.max(bytes, 1));
  const to = waiting.nextPage + Math.min(Math.max(fitting, 1), MOVE.pages);
  const within = inPages(table, { from: waiting.nextPage, to });
  const hasRows = async (where: SQL): Promise<boolean> =>
    (await tx.rows(sql`select from ${asideTable(record)} where ${where} limit 1`)).length > 0;

  const moved = (await hasRows(within)) ? await move(tx, record, table, waiting, within) : 0;
  // A rewrite or an erasure may have put rows behind us, and then it starts again.
  const isEmptied = to >= pages && !(await hasRows(ALWAYS));
  await tx
    .update(asideTables)
    .set({
      awaitsArchive: !isEmptied,
      rows: isEmptied ? 0 : sql`greatest(rows - ${moved}, 0)`,
      origin: sql`origin || jsonb_build_object('nextPage', ${to < pages ? to : 0}::bigint)`,
    })
    .where(eq(asideTables.id, record.id));
  return isEmptied;
}

/** Returns how many rows there were. */
async function move(
  tx: Transaction,
  record: AsideRecord,
  table: Table,
  { day, undo }: Emptying,
  within: SQL,
): Promise<number> {
  const { runId, policy, origin } = record;
  const swept = sweptDeletion(table, true);
  const [{ types = [] } = {}] = await layoutsOf(tx, [swept.change]);
  const change = { ...swept.change, schema: origin.table.schema, table: origin.table.name };
  const rows = sql`table _moved`;
  const archived = { ...change, root: undefined, archive: { types, day } };
  // It says where the rows go back to, so that no drop of another partition has to read them under its lock.
  const undoable = { ...change, aside: record.id };
  const [moved] = await tx.rows<{ rows: number }>(
    sql`with ${list([
      sql`_moved as (delete from ${asideTable(record)} where ${within} returning ${swept.returning})`,
      ...(await undoFor({ runId, policy }, null)(tx, [{ change: archived, rows }])),
      ...(undo ? await undoFor({ runId, policy }, undo)(tx, [{ change: undoable, rows }]) : []),
    ])} select count(*) as rows from _moved`,
  );
  return moved?.rows ?? 0;
}
