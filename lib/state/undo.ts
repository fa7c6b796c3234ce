import { and, eq, gt, type SQL, sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";
import { all, name, texts } from "../postgres/sql.ts";
import type { Change, Undo } from "../undo/change.ts";
import { isOf } from "./runs.ts";
import { undoChanges, undoRows } from "./schema.ts";
import type { RunPolicyId, Store } from "./types.ts";

/** Keeps what a policy's batches change for `interval`. The rows never leave the database. */
export function undoFor(id: RunPolicyId, interval: string): Undo {
  return async (tx, recordings) => {
    const expiresAt = sql`now() + ${interval}::text::interval`;
    const records = await tx
      .insert(undoChanges)
      .values(recordings.map(({ change }) => ({ ...id, change, expiresAt })))
      .returning({ id: undoChanges.id });
    return recordings.map(
      ({ rows }, index) => sql`${name(`_record_${index}`)} as (
        insert into ${undoRows} (change_id, position, root, before, after)
        select ${records[index]?.id}::bigint, row_number() over (), _key, _before, _after from (${rows}) as _changed)`,
    );
  };
}

export interface UndoRecord {
  id: number;
  change: Change;
}

const isLive = gt(undoChanges.expiresAt, sql`now()`);

export async function restorablePolicies(tx: Store, runId: string): Promise<string[]> {
  const rows = await tx
    .selectDistinct({ policy: undoChanges.policy })
    .from(undoChanges)
    .where(and(eq(undoChanges.runId, runId), isLive));
  return rows.map(({ policy }) => policy);
}

/** The batches that still have rows to restore, and the records of each: all latest first. */
export async function undoBatches(tx: Transaction, id: RunPolicyId): Promise<UndoRecord[][]> {
  const batches = await tx.rows<{ records: UndoRecord[] }>(sql`
    select json_agg(json_build_object('id', id, 'change', change) order by id desc) as records
    from ${undoChanges}
    where ${isOf(undoChanges, id)} and ${isLive} and exists (select from ${undoRows} where change_id = id)
    group by batch order by max(id) desc`);
  return batches.map(({ records }) => records);
}

/** Some of a record's rows: those of these policy rows, or just one. */
export interface Part {
  roots: string[];
  position?: number;
}

const inPart = ({ id }: UndoRecord, { roots, position }: Part): SQL =>
  all([
    sql`change_id = ${id}`,
    sql`root = any(${texts(roots)})`,
    position === undefined ? undefined : sql`position = ${position}`,
  ]);

export const savedRows = (record: UndoRecord, part: Part): SQL =>
  sql`(select position as _position, before as _before, after as _after from ${undoRows} where ${inPart(record, part)})`;

export const savedRowsBesides = (record: UndoRecord, part: Part | undefined): SQL =>
  sql`(select before as _before from ${undoRows}
    where change_id = ${record.id} ${part ? sql`and not (${inPart(record, part)})` : sql``})`;

export async function rootsOf(tx: Transaction, records: UndoRecord[]): Promise<string[]> {
  const rows = await tx.rows<{ root: string }>(
    sql`select distinct root from ${undoRows} where change_id in ${records.map(({ id }) => id)} order by root`,
  );
  return rows.map(({ root }) => root);
}

export async function positionsOf(tx: Transaction, record: UndoRecord, part: Part): Promise<number[]> {
  const rows = await tx.rows<{ position: number }>(
    sql`select position from ${undoRows} where ${inPart(record, part)} order by position`,
  );
  return rows.map(({ position }) => position);
}

/** Restored rows leave the record in the same transaction, so that a second restore cannot repeat them. */
export function forget(tx: Transaction, record: UndoRecord, part: Part): Promise<number> {
  return tx.affect(sql`delete from ${undoRows} where ${inPart(record, part)}`);
}

export async function countSaved(tx: Transaction, id: RunPolicyId): Promise<number> {
  const [saved] = await tx.rows<{ rows: number }>(sql`
    select count(*) as rows from ${undoRows} join ${undoChanges} on id = change_id
    where ${isOf(undoChanges, id)} and ${isLive}`);
  return saved?.rows ?? 0;
}
