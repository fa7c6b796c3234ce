import { type SQL, sql } from "drizzle-orm";
import type { WaitingRows } from "../core/results.ts";
import type { Change } from "../postgres/change.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { integer, texts } from "../postgres/sql.ts";
import { hasTable } from "../state/migrate.ts";
import { archiveFiles, asideTables, undoChanges, undoChunks, undoRows } from "../state/schema.ts";
import type { RunPolicyId } from "../state/types.ts";
import { CHUNK_BYTES } from "./records.ts";

/*
 * Rows wait for an archive in undo's records, with no `expires_at`. That is neither before now nor after it, so no
 * release expires such a record, and none restores it. Once it has committed, only an erasure changes a record.
 */

/** `waiting (id, run_id, policy, change, file_id, rows, bytes)`. The bytes are as stored, which is compressed. */
const WAITING = sql`(
  select id, run_id, policy, change, file_id, rows, bytes from ${undoChanges}, lateral (
    select coalesce(sum(rows), 0) as rows, coalesce(sum(bytes), 0) as bytes from (
      select cardinality(roots), pg_column_size(before) from ${undoChunks} where change_id = id
      union all select 1, pg_column_size(before) from ${undoRows} where change_id = id) as part (rows, bytes)) as size
  where expires_at is null) as waiting`;

export async function readWaiting(tx: Transaction): Promise<WaitingRows[]> {
  if (!(await hasTable(tx, "archives"))) return [];
  return tx.rows(sql`select policy, sum(rows) as rows, sum(bytes) as bytes, min(day) as since from (
      select policy, rows, bytes, change -> 'archive' ->> 'day' as day from ${WAITING} where rows > 0
      union all
      select policy, rows, coalesce(pg_table_size(to_regclass('retention.aside_' || id)), 0), set_aside_at::date::text
      from ${asideTables} where awaits_archive) as each
    group by policy order by policy`);
}

/** Whether anything of the policy waits, and whether any of that is this run's. */
export async function whatWaits(
  tx: Transaction,
  { runId, policy }: RunPolicyId,
): Promise<{ any: boolean; own: boolean }> {
  const records = sql`select from (
    select run_id, policy from ${undoChanges} where expires_at is null
    union all select run_id, policy from ${asideTables} where awaits_archive) as each where policy = ${policy}`;
  const [found] = await tx.rows<{ any: boolean; own: boolean }>(sql`
    select exists (${records}) or exists (select from ${archiveFiles} where policy = ${policy}) as any,
      exists (${records} and run_id = ${runId}) as own`);
  return found ?? { any: false, own: false };
}

/** A file is full at either. The bytes keep its draft within a Lambda function's disk. */
const FULL = { rows: 100_000, bytes: 128_000_000 };

/** Makes records the members of a new file, if they fill one or begin no later than the record `through`. */
export async function gatherMembers(
  tx: Transaction,
  policy: string,
  fileId: string,
  through: number | null,
): Promise<Change | undefined> {
  for (;;) {
    // Equal changes are of one table, with the same columns, on one day.
    const [due] = await tx.rows<{ change: Change; records: string[]; rows: number }>(sql`
      select change, json_agg(id::text) as records, sum(rows) as rows from (
        select *, sum(rows) over earlier as rows_before, sum(bytes) over earlier as bytes_before
        from ${WAITING} where policy = ${policy} and file_id is null
        window earlier as (partition by change order by id rows unbounded preceding exclude current row)) as placed
      where (rows_before >= ${2 * FULL.rows} or bytes_before >= ${FULL.bytes}) is not true
      group by change
      having sum(rows) >= ${FULL.rows} or sum(bytes) >= ${FULL.bytes} or min(id) <= ${through}::bigint
      order by min(id) limit 1`);
    if (!due) return undefined;
    const members = sql`id = any(${texts(due.records)}::bigint[])`;
    if (due.rows > 0) {
      await tx.update(undoChanges).set({ fileId }).where(members);
      return due.change;
    }
    await tx.delete(undoChanges).where(members);
  }
}

export async function lastRecord(tx: Transaction): Promise<number> {
  const [last] = await tx.rows<{ id: number | null }>(sql`select max(id) as id from ${undoChanges}`);
  return last?.id ?? 0;
}

const membersOf = (fileId: string): SQL =>
  sql`select id from ${undoChanges} where expires_at is null and file_id = ${fileId}`;

/** What a file's members are just now. Any change to them gives another `version`, and none ever comes back. */
export interface Members {
  rows: number;
  version: string;
}

/** The columns of a chunk, and of an unpacked row, that `summed` takes. */
const OF_CHUNK = sql`change_id, position, xmin::text, cardinality(roots) as rows`;
const OF_ROW = sql`change_id, position, xmin::text, 1 as rows`;

const summed = (parts: SQL): SQL =>
  sql`select coalesce(sum(rows), 0) as rows,
    md5(coalesce(string_agg(part::text, '' order by change_id, position), '')) as version from (${parts}) as part`;

export async function readMembers(tx: Transaction, fileId: string): Promise<Members | undefined> {
  const isMember = sql`change_id in (${membersOf(fileId)})`;
  const [members] = await tx.rows<Members>(
    summed(
      sql`select ${OF_CHUNK} from ${undoChunks} where ${isMember} union all select ${OF_ROW} from ${undoRows} where ${isMember}`,
    ),
  );
  return members;
}

export const areSameMembers = (a: Members | undefined, b: Members): boolean =>
  a?.version === b.version && a.rows === b.rows;

/** Forgets a file's members, if they are still as they were `drafted`. */
export const forgetMembers = (tx: Transaction, fileId: string, drafted: Members): Promise<boolean> =>
  tx.savepoint(async (trial) => {
    // They are compared as they go, so that an erasure either comes wholly before this or finds nothing.
    const [gone] = await trial.rows<Members>(sql`
      with members as (${membersOf(fileId)}),
        packed as (delete from ${undoChunks} where change_id in (table members) returning ${OF_CHUNK}),
        unpacked as (delete from ${undoRows} where change_id in (table members) returning ${OF_ROW})
      ${summed(sql`table packed union all table unpacked`)}`);
    const areSame = areSameMembers(gone, drafted);
    if (areSame) await trial.affect(sql`delete from ${undoChanges} where id in (${membersOf(fileId)})`);
    else await trial.rollback();
    return areSame;
  });

/** Some of a record's rows, by their positions. */
export interface Piece {
  record: number;
  first: number;
  last: number;
}

export const piecesOf = (tx: Transaction, fileId: string): Promise<Piece[]> =>
  tx.rows(sql`
    with members as (${membersOf(fileId)})
    select change_id as record, position as first, position as last from ${undoChunks} where change_id in (table members)
    union all
    select change_id, min(position), max(position) from (
      select change_id, position, sum(octet_length(before::text)) over (partition by change_id order by position) as bytes
      from ${undoRows} where change_id in (table members)) as unpacked
    group by change_id, bytes / ${integer(CHUNK_BYTES)}
    order by record, first`);

export async function readPiece(
  tx: Transaction,
  { record, first, last }: Piece,
): Promise<Iterable<(string | null)[]>> {
  const within = sql`change_id = ${record} and position between ${first} and ${last}`;
  const [piece] = await tx.rows<{ arrays: string | null }>(sql`
    select string_agg(arrays, '') as arrays from (
      select array_to_string(before, '') from ${undoChunks} where ${within}
      union all select before::text from ${undoRows} where ${within}) as piece (arrays)`);
  return rowsIn(piece?.arrays ?? "");
}

/** From arrays as PostgreSQL writes them, end to end: `{1,"a \"b\"",NULL}{2,c,d}`. It takes a row only when asked. */
function* rowsIn(arrays: string): Generator<(string | null)[]> {
  let row: (string | null)[] = [];
  for (let at = 1; at < arrays.length; at++) {
    const isQuoted = arrays[at] === '"';
    let value = "";
    let from = isQuoted ? ++at : at;
    for (
      ;
      at < arrays.length && (isQuoted ? arrays[at] !== '"' : arrays[at] !== "," && arrays[at] !== "}");
      at++
    ) {
      if (arrays[at] !== "\\") continue;
      value += arrays.slice(from, at);
      from = ++at;
    }
    value += arrays.slice(from, isQuoted ? at++ : at);
    row.push(!isQuoted && value === "NULL" ? null : value);
    if (arrays[at] !== "}") continue;
    yield row;
    [row, at] = [[], at + 1];
  }
}
