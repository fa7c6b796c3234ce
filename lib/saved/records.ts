import { type SQL, sql } from "drizzle-orm";
import type { Undo } from "../postgres/change.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { integer, name, texts } from "../postgres/sql.ts";
import { emptyGraph } from "../rule/family/graph.ts";
import { undoChanges, undoChunks, undoRows } from "../state/schema.ts";
import type { RunPolicyId } from "../state/types.ts";
import { withDeclaredLinks } from "./change.ts";

/** A restore puts a chunk back in one transaction, which must be short. */
export const CHUNK_BYTES = 500_000;

/** Several times quicker than the default, but a build option of the server. */
const PREFER_LZ4 = sql`select set_config(name, 'lz4', true) from pg_settings
  where name = 'default_toast_compression' and 'lz4' = any(enumvals)`;

/**
 * Keeps what a policy's batches change for `interval`, or with null, until it is archived. The rows never leave the database.
 * `graph` has the links that a restore must know of.
 */
export function undoFor(id: RunPolicyId, interval: string | null, graph = emptyGraph()): Undo {
  return async (tx, recordings) => {
    const expiresAt = sql`now() + ${interval}::text::interval`;
    const [records] = await Promise.all([
      tx
        .insert(undoChanges)
        .values(
          recordings.map(({ change }) => ({ ...id, change: withDeclaredLinks(graph, change), expiresAt })),
        )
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

/** The rows of a from list of chunks, with the columns of `undo_rows`. */
export const rowsOfChunks = (chunks: SQL): SQL =>
  sql`select change_id, (position + _n - 1)::int as position, _root as root, _before::text[] as before, _after::text[] as after
    from ${chunks}, unnest(roots, before, after) with ordinality as _row (_root, _before, _after, _n)`;

/** `saved (change_id, position, root, before, after)`: the rows of every record, packed or not. */
export const SAVED_ROWS = sql`(select change_id, position, root, before, after from ${undoRows}
  union all ${rowsOfChunks(sql`${undoChunks}`)}) as saved`;

export const isAnyOf = (changeIds: number[]): SQL =>
  sql`change_id = any(${texts(changeIds.map(String))}::bigint[])`;

/** Moves these records' rows to `undo_rows`, from where they can leave one by one. */
export async function unpack(tx: Transaction, changeIds: number[]): Promise<void> {
  await tx.affect(sql`with _packed as (delete from ${undoChunks} where ${isAnyOf(changeIds)} returning *)
    insert into ${undoRows} (change_id, position, root, before, after) ${rowsOfChunks(sql`_packed`)}`);
}

/** Of a record. */
export const HAS_ROWS = sql`(exists (select from ${undoChunks} where change_id = id) or exists (select from ${undoRows} where change_id = id))`;
