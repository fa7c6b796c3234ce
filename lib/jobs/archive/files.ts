import { randomUUID } from "node:crypto";
import { eq, sql } from "drizzle-orm";
import type { Change } from "../../postgres/change.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import type { Members } from "../../saved/waiting.ts";
import { areSameMembers, forgetMembers, gatherMembers, readMembers } from "../../saved/waiting.ts";
import { takeLock } from "../../state/lock.ts";
import { hasTable } from "../../state/migrate.ts";
import { archiveFiles, archives, jobs } from "../../state/schema.ts";
import type { RunPolicyId } from "../../state/types.ts";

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

  const id = randomUUID();
  const change = await gatherMembers(tx, policy, id, through);
  if (!change) return undefined;
  const [{ database = "" } = {}] = await tx.rows<{ database: string }>(
    sql`select current_database() as database`,
  );
  const file = { id, name: nameOf(id, database, change), change };
  await tx.insert(archiveFiles).values({ ...file, policy, jobId });
  return file;
}

/** What would end a folder's name, or mean something to a reader's patterns, is percent-encoded. */
const plain = (name: string): string =>
  name.replace(/[^\p{L}\p{N}_-]/gu, (character) =>
    Buffer.from(character).toString("hex").toUpperCase().replace(/../g, "%$&"),
  );

const nameOf = (id: string, database: string, { schema, table, archive }: Change): string =>
  `${plain(schema)}.${plain(table)}/${DAY_COLUMN}=${archive?.day}/${plain(database).replace(/^_/, "%5F")}.${id}.parquet`;

const DAY_COLUMN = "archived_on";

/** Readers make a column of the folders' day, and fail if the file has one of that name too. */
export function namesInFile(columns: string[]): string[] {
  const free = (name: string): string => (columns.includes(name) ? free(`${name}_`) : name);
  return columns.map((name) => (name.toLowerCase() === DAY_COLUMN ? free(name) : name));
}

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
  if (!file || !areSameMembers(await readMembers(tx, id), drafted)) return "stale";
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
  if (ended && isVerified && (await forgetMembers(tx, id, drafted)))
    await tx.delete(archiveFiles).where(eq(archiveFiles.id, id));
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
