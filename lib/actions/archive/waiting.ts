import { type SQL, sql } from "drizzle-orm";
import type { Waiting } from "../../commands/health.ts";
import type { PolicyFile } from "../../policy/types.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { integer } from "../../postgres/sql.ts";
import { hasTable } from "../../state/migrate.ts";
import {
  archiveFiles,
  archives,
  asideTables,
  undoChanges,
  undoChunks,
  undoRows,
} from "../../state/schema.ts";
import type { RunPolicyId } from "../../state/types.ts";
import { archiveOf } from "./index.ts";
import type { TextRow } from "./parquet.ts";

/*
 * Rows wait for an archive in undo's records, with no `expires_at`. That is neither before now nor after it, so no
 * release expires such a record, and none restores it. Once it has committed, only an erasure changes a record.
 */

/** `waiting (id, run_id, policy, change, file_id, rows, bytes)`. The bytes are as stored, which is compressed. */
export const WAITING = sql`(
  select id, run_id, policy, change, file_id, rows, bytes from ${undoChanges}, lateral (
    select coalesce(sum(rows), 0) as rows, coalesce(sum(bytes), 0) as bytes from (
      select cardinality(roots), pg_column_size(before) from ${undoChunks} where change_id = id
      union all select 1, pg_column_size(before) from ${undoRows} where change_id = id) as part (rows, bytes)) as size
  where expires_at is null) as waiting`;

export async function readWaiting(tx: Transaction, { policies }: PolicyFile): Promise<Waiting[]> {
  if (!(await hasTable(tx, "archives"))) return [];
  const waiting = await tx.rows<
    Omit<Waiting, "stranded">
  >(sql`select policy, sum(rows) as rows, sum(bytes) as bytes, min(day) as since from (
      select policy, rows, bytes, change -> 'archive' ->> 'day' as day from ${WAITING} where rows > 0
      union all
      select policy, rows, coalesce(pg_table_size(to_regclass('retention.aside_' || id)), 0), set_aside_at::date::text
      from ${asideTables} where awaits_archive) as each
    group by policy order by policy`);
  const shipping = policies.filter((policy) => policy.enabled !== false && archiveOf(policy));
  return waiting.map((each) => ({ ...each, stranded: !shipping.some(({ name }) => name === each.policy) }));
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

/** Every place to which an upload of rows of one of these tables has ever begun. */
export async function archivesOf(
  tx: Transaction,
  tables: { schema: string; name: string }[],
): Promise<string[]> {
  if (!(await hasTable(tx, "archives"))) return [];
  const all = await tx.select().from(archives).orderBy(archives.location);
  const holding = all.filter((each) =>
    tables.some(({ schema, name }) => schema === each.schema && name === each.table),
  );
  return [...new Set(holding.map(({ location }) => location))];
}

export const membersOf = (fileId: string): SQL =>
  sql`select id from ${undoChanges} where expires_at is null and file_id = ${fileId}`;

/** What a file's members are just now. Any change to them gives another `version`, and none ever comes back. */
export interface Members {
  rows: number;
  version: string;
}

/** The columns of a chunk, and of an unpacked row, that `summed` takes. */
export const OF_CHUNK = sql`change_id, position, xmin::text, cardinality(roots) as rows`;
export const OF_ROW = sql`change_id, position, xmin::text, 1 as rows`;

export const summed = (parts: SQL): SQL =>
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

/** As much as a chunk holds. */
const PIECE_BYTES = 8_000_000;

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
    group by change_id, bytes / ${integer(PIECE_BYTES)}
    order by record, first`);

export async function readPiece(tx: Transaction, { record, first, last }: Piece): Promise<Iterable<TextRow>> {
  const within = sql`change_id = ${record} and position between ${first} and ${last}`;
  const [piece] = await tx.rows<{ arrays: string | null }>(sql`
    select string_agg(arrays, '') as arrays from (
      select array_to_string(before, '') from ${undoChunks} where ${within}
      union all select before::text from ${undoRows} where ${within}) as piece (arrays)`);
  return rowsIn(piece?.arrays ?? "");
}

/** From arrays as PostgreSQL writes them, end to end: `{1,"a \"b\"",NULL}{2,c,d}`. It takes a row only when asked. */
function* rowsIn(arrays: string): Generator<TextRow> {
  let row: TextRow = [];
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
