/* Undo records as a restore reads them, and forgets them. */

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { Change } from "../postgres/change.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { ALWAYS, all, integer, list, text, texts } from "../postgres/sql.ts";
import { takeLock } from "../state/lock.ts";
import { isOf } from "../state/runs.ts";
import { asideTables, undoChanges, undoChunks, undoRows } from "../state/schema.ts";
import type { PartitionOrigin, RunPolicyId } from "../state/types.ts";
import { HAS_ROWS, isAnyOf, rowsOfChunks, SAVED_ROWS, unpack } from "./records.ts";

export interface UndoRecord extends RunPolicyId {
  id: number;
  /** The same in the records of one batch, and greater in a later batch. */
  batch: number;
  change: Change;
}

const IS_LIVE = sql`expires_at > now()`;

/** Of every run: those that have not expired and still have rows, the latest first. */
export const readRecords = (tx: Transaction): Promise<UndoRecord[]> =>
  tx.rows(sql`select id, run_id as "runId", policy, change, dense_rank() over (
      order by coalesce((change ->> 'since')::bigint, case when change -> 'aside' is null then last else 0 end), last) as batch
    from (select *, max(id) over (partition by run_id, batch) as last from ${undoChanges} where ${IS_LIVE}) as live
    where ${HAS_ROWS} order by 5 desc, id desc`);

/** Each policy of the run that can be restored, with a record of its own table if it has one. */
export const restorablePolicies = (
  tx: Transaction,
  runId: string,
): Promise<{ policy: string; table: PartitionOrigin["table"] | null }[]> =>
  tx.rows(sql`select distinct on (policy) policy, "table" from (
      select policy, case when change -> 'root' = 'true' then jsonb_build_object('schema', change -> 'schema', 'name', change -> 'table') end
      from ${undoChanges} where run_id = ${runId} and ${IS_LIVE}
      union all select policy, origin -> 'table' from ${asideTables} where run_id = ${runId} and ${IS_LIVE}) as each (policy, "table")
    order by policy, "table" nulls last`);

/**
 * Keeps what a restore is working on from expiring under it, which would leave it half done with nothing to report.
 * Returns when it was to expire.
 */
export async function prolong(tx: Transaction, id: RunPolicyId): Promise<string | null> {
  const tables = [undoChanges, asideTables];
  const [, [{ expiry = null } = {}]] = await Promise.all([
    takeLock(tx, "restore", id.runId),
    tx.rows<{ expiry: string | null }>(
      sql`select greatest(${list(tables.map((table) => sql`(select max(expires_at) from ${table} where ${isOf(table, id)})`))})::text as expiry`,
    ),
    ...tables.map((table) =>
      tx.affect(sql`update ${table} set expires_at = now() + interval '1 hour'
        where ${isOf(table, id)} and ${IS_LIVE} and expires_at < now() + interval '30 minutes'`),
    ),
  ]);
  return expiry;
}

export function shorten(tx: Transaction, id: RunPolicyId, expiry: string): void {
  for (const table of [undoChanges, asideTables])
    tx.later(
      sql`update ${table} set expires_at = ${text(expiry)}::timestamptz where ${isOf(table, id)} and expires_at > ${text(expiry)}::timestamptz`,
    );
}

/** Which of a record's rows. With nothing given, all. Only a record that has been unpacked has `positions`, or loses `roots`. */
export interface SavedPart {
  /** The position of a chunk's first row. */
  chunk?: number;
  /** Keys of the policy's rows. */
  roots?: string[];
  positions?: number[];
}

/** An inheritance child's rows have their table's oid after their key, and a user's key has none. */
export const hasRoot = (roots?: string[]): SQL =>
  roots
    ? sql`(root = any(${texts(roots)}) or regexp_replace(root, ',"\\d+"]$', ']') = any(${texts(roots)}))`
    : ALWAYS;

const inPart = (id: number, { chunk, roots, positions }: SavedPart): SQL =>
  all([
    sql`change_id = ${integer(id)}`,
    chunk === undefined ? undefined : sql`position = ${integer(chunk)}`,
    roots && sql`root = any(${texts(roots)})`,
    positions && sql`position = any(${`{${positions.join()}}`}::int[])`,
  ]);

/** A relation of `(_record, _position, _root, _before, _after)`. `offset 0` keeps a cast from meeting another table's values. */
const asSaved = (from: SQL): SQL =>
  sql`(select change_id as _record, position as _position, root as _root, before as _before, after as _after from ${from} offset 0)`;

export const savedWhere = (condition: SQL): SQL => asSaved(sql`${SAVED_ROWS} where ${condition}`);

/** All the rows of these records. */
export const savedIn = (records: UndoRecord[]): SQL => savedWhere(isAnyOf(records.map(({ id }) => id)));

export function savedPart({ id }: UndoRecord, part: SavedPart): SQL {
  if (part.chunk === undefined) return savedWhere(inPart(id, part));
  return asSaved(
    sql`(${rowsOfChunks(sql`(select * from ${undoChunks} where ${inPart(id, part)}) as _chunk`)}) as saved`,
  );
}

/** Restored rows leave the record in the same transaction, so that a second restore cannot repeat them. */
export function forget(tx: Transaction, { id }: UndoRecord, part: SavedPart): void {
  if (!part.roots && !part.positions) tx.later(sql`delete from ${undoChunks} where ${inPart(id, part)}`);
  if (part.chunk === undefined) tx.later(sql`delete from ${undoRows} where ${inPart(id, part)}`);
}

export async function chunksOf(tx: Transaction, { id }: UndoRecord): Promise<number[]> {
  const found = await tx.rows<{ position: number }>(
    sql`select position from ${undoChunks} where change_id = ${id} order by 1`,
  );
  return found.map(({ position }) => position);
}

/** The keys of the policy's rows that the records are about. Where there are any, the records are unpacked. */
export async function openRecords(
  tx: Transaction,
  records: UndoRecord[],
  wanted?: string[],
): Promise<string[]> {
  const ids = records.map(({ id }) => id);
  const found = await tx.rows<{ root: string }>(
    sql`select distinct root from ${SAVED_ROWS} where ${isAnyOf(ids)} and ${hasRoot(wanted)} order by root`,
  );
  if (found.length > 0) await unpack(tx, ids);
  return found.map(({ root }) => root);
}

/** The rows that are still in a policy's records, and how many of those have expired. */
export async function countSaved(
  tx: Transaction,
  id: RunPolicyId,
  roots?: string[],
): Promise<{ rows: number; expired: number }> {
  const among = (when: SQL): SQL => sql`(select count(*) from ${SAVED_ROWS}
    where change_id = any(array(select id from ${undoChanges} where ${isOf(undoChanges, id)} and ${when})) and ${hasRoot(roots)})`;
  const [{ live = 0, expired = 0 } = {}] = await tx.rows<{ live: number; expired: number }>(
    sql`select ${among(IS_LIVE)} as live, ${among(sql`expires_at <= now()`)} as expired`,
  );
  return { rows: live + expired, expired };
}
