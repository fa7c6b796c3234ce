import { randomUUID } from "node:crypto";
import { eq, sql } from "drizzle-orm";
import type { Transaction } from "../../postgres/client/database.ts";
import { texts } from "../../postgres/sql.ts";
import type { Change } from "../../saved/change.ts";
import { takeLock } from "../../state/lock.ts";
import { archiveFiles, archives, jobs, undoChanges, undoChunks, undoRows } from "../../state/schema.ts";
import type { RunPolicyId } from "../../state/types.ts";
import type { Members } from "./waiting.ts";
import { membersOf, OF_CHUNK, OF_ROW, readMembers, summed, WAITING } from "./waiting.ts";

/*
 * The life of a file, a transaction for each step: `takeFile` commits its name and its members, `beginUpload` that
 * what was read is still all of them, and `endUpload` forgets them. Any step may be repeated, by any worker on any day.
 */

export interface ArchiveFile {
  id: string;
  /** Its path within the archive. */
  name: string;
  change: Change;
}

/** A file is full at either. The bytes keep its draft within a Lambda function's disk. */
const FULL = { rows: 100_000, bytes: 128_000_000 };

interface Wanted {
  /** The records up to this one go into files even if they fill none. */
  through: number | null;
  /** Even a file that another job of the run is working on. */
  takesOver: boolean;
}

/** A file that was begun, or else a new one. */
export async function takeFile(
  tx: Transaction,
  { runId, policy }: RunPolicyId,
  jobId: number,
  { through, takesOver }: Wanted,
): Promise<ArchiveFile | undefined> {
  await takeLock(tx, "archive", policy);
  const [begun] = await tx.rows<ArchiveFile>(sql`
    update ${archiveFiles} set job_id = ${jobId} where id = (
      select id from ${archiveFiles} as file
      where policy = ${policy} and (${takesOver}::boolean or not exists (
        select from ${jobs} where id = file.job_id and id <> ${jobId} and run_id = ${runId} and status in ('new', 'queued')))
      order by name limit 1)
    returning id, name, change`);
  if (begun) return begun;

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
      const id = randomUUID();
      const file = { id, name: nameOf(id, due.change), change: due.change };
      await tx.insert(archiveFiles).values({ ...file, policy, jobId });
      await tx.update(undoChanges).set({ fileId: id }).where(members);
      return file;
    }
    await tx.delete(undoChanges).where(members);
  }
}

export async function lastRecord(tx: Transaction): Promise<number> {
  const [last] = await tx.rows<{ id: number | null }>(sql`select max(id) as id from ${undoChanges}`);
  return last?.id ?? 0;
}

/** What would end a folder's name, or mean something to a reader's patterns, is percent-encoded. */
const plain = (name: string): string =>
  name.replace(/[^\p{L}\p{N}_-]/gu, (character) =>
    Buffer.from(character).toString("hex").toUpperCase().replace(/../g, "%$&"),
  );

const nameOf = (id: string, { schema, table, archive }: Change): string =>
  `${plain(schema)}.${plain(table)}/archived_on=${archive?.day}/${id}.parquet`;

const isSame = (a: Members | undefined, b: Members): boolean => a?.version === b.version && a.rows === b.rows;

/**
 * A draft is `stale` if an erasure has changed the members since they were `drafted`, or another worker has finished
 * the file. An upload cannot be called back, so while an older version may still land on top of ours, we `wait`.
 */
export async function beginUpload(
  tx: Transaction,
  { id, change: { schema, table } }: ArchiveFile,
  drafted: Members,
  { location, timeoutMs }: { location: string; timeoutMs: number },
): Promise<"go" | "wait" | "stale"> {
  const [file] = await tx.rows<{ uploads: number; version: string | null }>(sql`
    select case when uploads_end_at > now() then uploads else 0 end as uploads, uploads_version as version
    from ${archiveFiles} where id = ${id} for update`);
  if (!file || !isSame(await readMembers(tx, id), drafted)) return "stale";
  if (file.uploads > 0 && file.version !== drafted.version) return "wait";
  await tx
    .update(archiveFiles)
    .set({
      uploads: file.uploads + 1,
      uploadsVersion: drafted.version,
      uploadsEndAt: sql`greatest(uploads_end_at, now() + ${timeoutMs}::int * interval '1 millisecond')`,
    })
    .where(eq(archiveFiles.id, id));
  await tx.insert(archives).values({ location, schema, table }).onConflictDoNothing();
  return "go";
}

/** Forgets the file and its members, if it is verified and they are still as they were `drafted`. */
export async function endUpload(
  tx: Transaction,
  { id }: ArchiveFile,
  drafted: Members,
  isVerified: boolean,
): Promise<void> {
  const ended = await tx.affect(
    sql`update ${archiveFiles} set uploads = greatest(uploads - 1, 0) where id = ${id} and uploads_version = ${drafted.version}`,
  );
  if (!ended || !isVerified) return;
  await tx.savepoint(async (trial) => {
    // They are compared as they go, so that an erasure either comes wholly before this or finds nothing.
    const [gone] = await trial.rows<Members>(sql`
      with members as (${membersOf(id)}),
        packed as (delete from ${undoChunks} where change_id in (table members) returning ${OF_CHUNK}),
        unpacked as (delete from ${undoRows} where change_id in (table members) returning ${OF_ROW})
      ${summed(sql`table packed union all table unpacked`)}`);
    if (!isSame(gone, drafted)) return trial.rollback();
    await trial.affect(sql`delete from ${undoChanges} where id in (${membersOf(id)})`);
    await trial.delete(archiveFiles).where(eq(archiveFiles.id, id));
  });
}
