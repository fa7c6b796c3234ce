import { execFile } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { promisify } from "node:util";

const PATHS = { cli: "dist/bin/pg-retention.js", lambdas: "dist/lambdas" };

/** The path of a bundle, built from the source as it is now: once a jest run, and only if a test asks. */
export async function built(part: keyof typeof PATHS) {
  const stamp = join(process.env.TEST_SCRATCH, `${part}.built`);
  if (!existsSync(stamp)) {
    await promisify(execFile)(process.execPath, ["--import=tsx", "scripts/build.ts", part]);
    writeFileSync(stamp, "");
  }
  return resolve(PATHS[part]);
}
