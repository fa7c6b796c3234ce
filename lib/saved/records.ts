import { gt, type SQL, sql } from "drizzle-orm";
import type { Change, Undo } from "../postgres/change.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { countRows } from "../postgres/rows.ts";
import { ALWAYS, all, any, integer, name, texts } from "../postgres/sql.ts";
import { takeLock } from "../state/lock.ts";
import { isOf } from "../state/runs.ts";
import { asideTables, undoChanges, undoChunks, undoRows } from "../state/schema.ts";
import type { RunPolicyId } from "../state/types.ts";

/** A value may have 1 GB, and the server holds each in memory several times over. */
export const CHUNK_BYTES = 8_000_000;

/** Several times quicker than the default, but a build option of the server. */
const PREFER_LZ4 = sql`select set_config(name, 'lz4', true) from pg_settings
  where name = 'default_toast_compression' and 'lz4' = any(enumvals)`;

/** Keeps what a policy's batches change for `interval`, or with null, until it is archived. The rows never leave the database. */
export function undoFor(id: RunPolicyId, interval: string | null): Undo {
  return async (tx, recordings) => {
    const expiresAt = sql`now() + ${interval}::text::interval`;
    const [records] = await Promise.all([
      tx
        .insert(undoChanges)
        .values(recordings.map(({ change }) => ({ ...id, change, expiresAt })))
        .returning({ id: undoChanges.id }),
      tx.affect(PREFER_LZ4),
    ]);
    return recordings.map(
      ({ rows }, index) =>
        sql`${name(`_record_${records[index]?.id}`)} as (${pack(records[index]?.id, rows)})`,
    );
  };
}

const pack = (changeId: number | undefined, rows: SQL): SQL =>
  sql`insert into ${undoChunks} (change_id, position, roots, before, after)
    select ${changeId}::bigint, min(_position), array_agg(_key), array_agg(_before), array_agg(_after)
    from (
      select *, count(*) over _so_far as _position,
        sum(coalesce(octet_length(_before), 0) + coalesce(octet_length(_after), 0)) over _so_far as _bytes
      from (select _key, _before::text, _after::text from (${rows}) as _changed offset 0) as _texts
      window _so_far as (rows unbounded preceding)) as _measured
    group by _bytes / ${integer(CHUNK_BYTES)}`;

const rowsIn = (chunks: SQL): SQL =>
  sql`select change_id, (position + _n - 1)::int as position, _root as root, _before::text[] as before, _after::text[] as after
    from ${chunks}, unnest(roots, before, after) with ordinality as _row (_root, _before, _after, _n)`;

/** `saved (change_id, position, root, before, after)`: the rows of every record, packed or not. */
export const SAVED_ROWS = sql`(select change_id, position, root, before, after from ${undoRows}
  union all ${rowsIn(sql`${undoChunks}`)}) as saved`;

const isAnyOf = (changeIds: number[]): SQL => sql`change_id = any(${texts(changeIds.map(String))}::bigint[])`;

/** Moves these records' rows to `undo_rows`, from where they can leave one by one. */
export async function unpack(tx: Transaction, changeIds: number[]): Promise<void> {
  await tx.affect(sql`with _packed as (delete from ${undoChunks} where ${isAnyOf(changeIds)} returning *)
    insert into ${undoRows} (change_id, position, root, before, after) ${rowsIn(sql`_packed`)}`);
}

export interface UndoRecord {
  id: number;
  change: Change;
}

const isLive = gt(undoChanges.expiresAt, sql`now()`);

export async function restorablePolicies(tx: Transaction, runId: string): Promise<string[]> {
  const rows = await tx.rows<{ policy: string }>(sql`
    select policy from ${undoChanges} where run_id = ${runId} and ${isLive}
    union select policy from ${asideTables} where run_id = ${runId} and expires_at > now()`);
  return rows.map(({ policy }) => policy);
}

/** Keeps what a restore is working on from expiring under it, which would leave it half done with nothing to report. */
export async function prolong(tx: Transaction, id: RunPolicyId): Promise<void> {
  await Promise.all([
    takeLock(tx, "restore", id.runId),
    ...[undoChanges, asideTables].map((table) =>
      tx.affect(sql`update ${table} set expires_at = now() + interval '1 hour'
        where ${isOf(table, id)} and expires_at > now() and expires_at < now() + interval '30 minutes'`),
    ),
  ]);
}

/** An inheritance child's rows have their table's oid after their key. */
const isFor = (keys?: string[]): SQL =>
  keys
    ? any(keys.map((key) => sql`(root = ${key} or starts_with(root, ${`${key.slice(0, -1)},`}))`))
    : ALWAYS;

/** The batches that still have rows to restore, for these keys if any are given, and the records of each: all latest first. */
export async function undoBatches(
  tx: Transaction,
  id: RunPolicyId,
  keys?: string[],
): Promise<UndoRecord[][]> {
  const hasRows = keys
    ? sql`exists (select from ${SAVED_ROWS} where change_id = id and ${isFor(keys)} offset 0)`
    : sql`(exists (select from ${undoChunks} where change_id = id) or exists (select from ${undoRows} where change_id = id))`;
  const batches = await tx.rows<{ records: UndoRecord[] }>(sql`
    select json_agg(json_build_object('id', id, 'change', change) order by id desc) as records
    from ${undoChanges}
    where ${isOf(undoChanges, id)} and ${isLive} and ${hasRows}
    group by batch order by max(id) desc`);
  return batches.map(({ records }) => records);
}

/** Some of a record's rows: those of these policy rows, or just one. */
export interface Part {
  roots: string[];
  position?: number;
}

const inPart = (changeIds: number[], { roots, position }: Part): SQL =>
  all([
    isAnyOf(changeIds),
    sql`root = any(${texts(roots)})`,
    position === undefined ? undefined : sql`position = ${position}`,
  ]);

const idsOf = (records: UndoRecord[]): number[] => records.map(({ id }) => id);

export const savedRows = ({ id }: UndoRecord, part: Part): SQL =>
  sql`(select position as _position, root as _root, before as _before, after as _after from ${undoRows} where ${inPart([id], part)})`;

/** The rows of `records`, but for those of `others` that are in `part`. */
export const savedRowsBesides = (records: UndoRecord[], others: UndoRecord[], part: Part): SQL =>
  sql`(select before as _before from ${SAVED_ROWS} where ${isAnyOf(idsOf(records))} and not (${inPart(idsOf(others), part)}))`;

/** Unpacks the records, and gives the policy's rows that they are about. */
export async function openRecords(
  tx: Transaction,
  records: UndoRecord[],
  keys?: string[],
): Promise<string[]> {
  await unpack(tx, idsOf(records));
  const rows = await tx.rows<{ root: string }>(
    sql`select distinct root from ${undoRows} where ${isAnyOf(idsOf(records))} and ${isFor(keys)} order by root`,
  );
  return rows.map(({ root }) => root);
}

export async function positionsOf(tx: Transaction, record: UndoRecord, part: Part): Promise<number[]> {
  const rows = await tx.rows<{ position: number }>(
    sql`select position from ${undoRows} where ${inPart([record.id], part)} order by position`,
  );
  return rows.map(({ position }) => position);
}

/** Restored rows leave the record in the same transaction, so that a second restore cannot repeat them. */
export function forget(tx: Transaction, record: UndoRecord, part: Part): Promise<number> {
  return tx.affect(sql`delete from ${undoRows} where ${inPart([record.id], part)}`);
}

export const countSaved = (tx: Transaction, id: RunPolicyId, keys?: string[]): Promise<number> =>
  countRows(
    tx,
    sql`${SAVED_ROWS}
    where change_id = any(array(select id from ${undoChanges} where ${isOf(undoChanges, id)} and ${isLive})) and ${isFor(keys)}`,
  );
