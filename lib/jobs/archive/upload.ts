import { createHash } from "node:crypto";
import type { FileHandle } from "node:fs/promises";
import { sql } from "drizzle-orm";
import { type ArchiveDetails, bucketOf } from "../../actions/archive/index.ts";
import { isObject, RetentionError } from "../../core/errors.ts";
import { type Limits, mustStop, wait } from "../../core/limits.ts";
import type { Engine } from "../../engine/engine.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { piecesOf, readMembers, readPiece } from "../../saved/waiting.ts";
import type { ArchiveFile } from "./files.ts";
import { beginUpload, endUpload, namesInFile } from "./files.ts";
import { folderOf, folderStore } from "./folder.ts";
import type { ArchivedColumn, TextRow } from "./parquet.ts";
import { encode, Unfit } from "./parquet.ts";
import type { Content, Store } from "./store.ts";

/** A file under way may outlast the deadline by this, or runs that are always short would never finish one. */
const GRACE_MS = 10_000;

/** A store has ten seconds, and one more for each megabyte. */
const timeoutFor = ({ bytes }: Content): number => 10_000 + Math.ceil(bytes / 1_000);

function storeOf({ memory, file }: Engine, { to, endpoint, region }: ArchiveDetails): Promise<Store> {
  const bucket = bucketOf(to);
  return memory.clients.get(`archive ${to} ${endpoint} ${region}`, async () =>
    bucket
      ? (await import("./bucket.ts")).bucketStore(bucket, { endpoint, region })
      : folderStore(folderOf(file, to)),
  );
}

/** One try at a file, with no transaction open while it is written. If its members change meanwhile, it stays to be taken again. */
export async function upload(
  engine: Engine,
  details: ArchiveDetails,
  file: ArchiveFile,
  limits: Limits,
): Promise<void> {
  const store = await storeOf(engine, details);
  const { columns, archive } = file.change;
  const typed = namesInFile(columns).map((name, index) => ({ name, type: archive?.types[index] ?? "text" }));
  const late = new AbortController();
  const watch = setInterval(() => mustStop(limits, GRACE_MS) && late.abort(), 100);
  try {
    await writeFile({ database: engine.database, store, file, signal: late.signal }, typed);
  } catch (error) {
    if (!late.signal.aborted) throw asDiskFailure(error, store);
  } finally {
    clearInterval(watch);
  }
}

interface Upload {
  database: Database;
  store: Store;
  file: ArchiveFile;
  signal: AbortSignal;
}

async function writeFile(upload: Upload, columns: ArchivedColumn[]): Promise<void> {
  const { database, store, file, signal } = upload;
  const draft = await store.begin(file.name);
  try {
    const { version = "" } = (await database.transaction((tx) => readMembers(tx, file.id))) ?? {};
    const { rows, ...content } = await fill(draft.file, upload, columns);
    const timeoutMs = timeoutFor(content);
    for (;;) {
      // It starts first, so that it has run out by the time that is on record.
      const timeout = AbortSignal.timeout(timeoutMs);
      const answer = await database.transaction((tx) =>
        beginUpload(tx, file, { rows, version }, { location: store.location, timeoutMs }),
      );
      if (answer === "stale") return;
      if (answer === "go") {
        const [published] = await Promise.allSettled([
          draft.publish(content, AbortSignal.any([signal, timeout])),
        ]);
        await database.transaction((tx) =>
          endUpload(tx, file, { rows, version }, published.status === "fulfilled"),
        );
        if (published.status === "rejected") throw published.reason;
        return;
      }
      await wait(250, { signal });
      signal.throwIfAborted();
    }
  } catch (error) {
    if (!(error instanceof Unfit)) throw error;
    await writeFile(
      upload,
      columns.map((each) => (each === error.column ? { ...each, hasText: true } : each)),
    );
  } finally {
    await draft.end();
  }
}

async function fill(
  draft: FileHandle,
  { database, file, signal }: Upload,
  columns: ArchivedColumn[],
): Promise<Content & { rows: number }> {
  const [sha256, md5] = [createHash("sha256"), createHash("md5")];
  let [rows, bytes] = [0, 0];
  async function* members(): AsyncGenerator<Iterable<TextRow>> {
    for (const piece of await database.transaction((tx) => piecesOf(tx, file.id))) {
      signal.throwIfAborted();
      yield await database.transaction((tx) => readPiece(tx, piece));
    }
  }
  const origin = await database.transaction((tx) => originOf(tx, file));
  for await (const written of encode(columns, members(), origin)) {
    await draft.appendFile(written.bytes);
    for (const hash of [sha256, md5]) hash.update(written.bytes);
    [rows, bytes] = [rows + written.rows, bytes + written.bytes.length];
  }
  return { rows, bytes, sha256: sha256.digest(), md5: md5.digest() };
}

/** For the file's metadata, so that two databases can share an archive. */
async function originOf(tx: Transaction, { change }: ArchiveFile): Promise<Record<string, string>> {
  const [{ database = "" } = {}] = await tx.rows<{ database: string }>(
    sql`select current_database() as database`,
  );
  return { database, host: tx.host, table: `${change.schema}.${change.table}` };
}

function asDiskFailure(error: unknown, { location }: Store): unknown {
  if (error instanceof RetentionError || !isObject(error) || typeof error.code !== "string") return error;
  const message = `Could not write to the archive ${JSON.stringify(location)}: ${error.message}`;
  return new RetentionError("permanent", message, error.code);
}
