import { createHash, randomUUID } from "node:crypto";
import { type FileHandle, mkdir, open, readdir, rename, rm } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { isObject, RetentionError } from "../../core/errors.ts";
import type { PolicyFile } from "../../policy/types.ts";
import type { Store } from "./store.ts";
import { bytesOf } from "./store.ts";

/** A relative folder lies beside the policy file, wherever the command is run from. */
export const folderOf = (file: PolicyFile, to: string): string =>
  resolve(dirname(file.locate([]).file ?? "."), to);

export function folderStore(location: string): Store {
  return {
    location,
    async begin(name) {
      const path = join(location, name);
      const folder = dirname(path);
      const firstMade = await mkdir(folder, { recursive: true });
      // Readers of Parquet pass over a name that starts with a dot.
      const start = `.${basename(path, ".parquet")}.`;
      const draft = join(folder, `${start}${randomUUID()}.tmp`);
      const file = await open(draft, "wx+");
      return {
        file,
        async publish({ sha256 }, signal) {
          await file.sync();
          await verify(file, sha256, path);
          signal.throwIfAborted();
          // A worker that has just finished the same file may have cleared this draft away.
          await rename(draft, path).catch(async (error: unknown) => {
            if (!isObject(error) || error.code !== "ENOENT") throw error;
            const theirs = await open(path);
            await verify(theirs, sha256, path).finally(() => theirs.close());
          });
          await syncFolders(
            folder,
            firstMade && location.startsWith(firstMade) ? dirname(firstMade) : location,
          );
          // A worker that was killed leaves its draft.
          for (const each of await readdir(folder))
            if (each.startsWith(start)) await rm(join(folder, each), { force: true });
        },
        end: () => file.close().finally(() => rm(draft, { force: true })),
      };
    },
  };
}

async function verify(file: FileHandle, sha256: Buffer, path: string): Promise<void> {
  const read = createHash("sha256");
  for await (const bytes of bytesOf(file)) read.update(bytes);
  if (!read.digest().equals(sha256))
    throw new RetentionError("transient", `"${path}" did not read back as it was written.`);
}

/** Until its folder is synced, a power cut can take a new name away. Windows has no such call. */
async function syncFolders(folder: string, last: string): Promise<void> {
  if (process.platform === "win32") return;
  const handle = await open(folder, "r");
  await handle.sync().finally(() => handle.close());
  if (folder !== last) await syncFolders(dirname(folder), last);
}
