import { spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, mkdtempSync } from "node:fs";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

export interface Scratch {
  path: string;
  remove(): Promise<void>;
}

/**
 * A temporary folder that goes when this process does, however it ends. No handler runs on SIGKILL, so a
 * shell outside our process group waits for our end of a pipe to close, runs `beforeRemoval` in the folder
 * and removes it.
 */
export function createScratch(
  beforeRemoval: string[] = [],
  user: { uid?: number; gid?: number } = {},
): Scratch {
  const path = mkdtempSync(join(tmpdir(), "pg-retention-"));
  if (user.uid !== undefined && user.gid !== undefined) chownSync(path, user.uid, user.gid);
  const janitor = spawn("/bin/sh", ["-c", 'read -r _; "$@"; rm -rf "$0"', path, ...beforeRemoval], {
    ...user,
    cwd: path,
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
  });
  const exited = once(janitor, "exit");
  janitor.unref();
  (janitor.stdin as Socket).unref();
  return {
    path,
    async remove() {
      janitor.ref();
      janitor.stdin.end();
      await exited;
    },
  };
}
