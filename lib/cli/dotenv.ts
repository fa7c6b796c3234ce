import { readFileSync } from "node:fs";
// Not by name, which would keep the program from starting on a Node before 20.12.
import util from "node:util";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { refused } from "../core/errors.ts";
import type { Terminal } from "./terminal.ts";

/** A variable that is set already stays as it is, as with Node's own --env-file. */
export function loadDotenv(file: string | undefined, env: Terminal["env"]): void {
  if (file === undefined) return;
  for (const [name, value] of Object.entries(util.parseEnv(textOf(file)))) env[name] ??= value;
}

function textOf(file: string): string {
  try {
    return legacyHookDecode(readFileSync(file));
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw refused(
      `The --dotenv file ${file} ${code === "ENOENT" ? "does not exist" : `cannot be read (${code})`}.`,
    );
  }
}
