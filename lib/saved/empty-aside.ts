import type { SQL } from "drizzle-orm";
import { eq, sql } from "drizzle-orm";
import type { Table } from "../postgres/catalog/catalog.ts";
import { readCatalog } from "../postgres/catalog/catalog.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import { inPages } from "../postgres/rows.ts";
import { ALWAYS, list } from "../postgres/sql.ts";
import { countUpTo } from "../rule/count.ts";
import { isAsked } from "../rule/erasure/person.ts";
import { asideTables } from "../state/schema.ts";
import type { AsideRecord } from "./aside.ts";
import { asideTable, changeOfAside, readAsideTable } from "./aside.ts";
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
  const isEmptied = await database.transaction((tx) => advance(tx, record, sql`awaits_archive`));
  if (isEmptied && record.expiresAt === null) await dropAside(database, record);
}

/** For a partition that cannot be attached again. */
export async function moveAll(database: Database, record: AsideRecord): Promise<void> {
  while ((await database.transaction((tx) => advance(tx, record, ALWAYS))) === false);
  await dropAside(database, record);
}

/** For a restore by key. */
export async function moveKeys(tx: Transaction, record: AsideRecord, keys: string[]): Promise<void> {
  const emptying = await lock(tx, record, ALWAYS);
  if (emptying?.table.key.length) await move(tx, record, emptying, isAsked(emptying.table, keys));
}

interface Emptying {
  table: Table;
  day: string;
  /** How much longer a restore may bring it back. */
  undo: string | null;
  isArchived: boolean;
  /** Stored, or a large partition would spend each short run on the pages that earlier ones have emptied. */
  nextPage: number;
}

/** Keeps a restore and other workers off it. Undefined where one of them has finished with it meanwhile. */
async function lock(tx: Transaction, record: AsideRecord, isWanted: SQL): Promise<Emptying | undefined> {
  const [waiting] = await tx.rows<Omit<Emptying, "table">>(sql`
    select (set_aside_at at time zone 'UTC')::date::text as day, awaits_archive as "isArchived",
      case when expires_at > now() then (expires_at - now())::text end as undo,
      coalesce((origin ->> 'nextPage')::bigint, 0) as "nextPage"
    from ${asideTables} where id = ${record.id} and ${isWanted} for update`);
  const table = waiting && (await readAsideTable(await readCatalog(tx), record));
  return waiting && table && { ...waiting, table };
}

/** Whether that has emptied it. Undefined where there was nothing to do. */
async function advance(tx: Transaction, record: AsideRecord, isWanted: SQL): Promise<boolean | undefined> {
  const emptying = await lock(tx, record, isWanted);
  if (!emptying) return undefined;
  const { table, nextPage } = emptying;
  const [{ pages = 0, bytes = 0 } = {}] = await tx.rows<{ pages: number; bytes: number }>(sql`
    select pg_relation_size(aside) / current_setting('block_size')::int as pages, pg_table_size(aside) as bytes
    from cast(${table.oid}::text as oid) as aside`);
  const fitting = Math.floor((MOVE.bytes * pages) / Math.max(bytes, 1));
  const to = nextPage + Math.min(Math.max(fitting, 1), MOVE.pages);
  await move(tx, record, emptying, inPages(table, { from: nextPage, to }));

  // A rewrite or an erasure may have put rows behind us, and then it starts again.
  const isEmptied = to >= pages && (await countUpTo(tx, table, ALWAYS, 1)) === 0;
  await tx
    .update(asideTables)
    .set({
      ...(isEmptied && { awaitsArchive: false, rows: 0 }),
      origin: sql`origin || jsonb_build_object('nextPage', ${to < pages ? to : 0}::bigint)`,
    })
    .where(eq(asideTables.id, record.id));
  return isEmptied;
}

async function move(
  tx: Transaction,
  record: AsideRecord,
  { table, day, undo, isArchived }: Emptying,
  which: SQL,
): Promise<void> {
  if ((await countUpTo(tx, table, which, 1)) === 0) return;
  const swept = sweptDeletion(table, isArchived);
  const [{ types = [] } = {}] = await layoutsOf(tx, [swept.change]);
  const change = changeOfAside(record, swept.change.columns);
  const { kind, schema, table: name, columns } = change;
  const [id, rows] = [{ runId: record.runId, policy: record.policy }, sql`table _moved`];
  const archived = { kind, schema, table: name, columns, archive: { types, day } };

  await tx.affect(
    sql`with ${list([
      sql`_moved as (delete from ${asideTable(record)} where ${which} returning ${swept.returning})`,
      ...(isArchived ? await undoFor(id, null)(tx, [{ change: archived, rows }]) : []),
      ...(undo ? await undoFor(id, undo)(tx, [{ change, rows }]) : []),
    ])} update ${asideTables} set rows = greatest(rows - (select count(*) from _moved), 0) where id = ${record.id}`,
  );
}
