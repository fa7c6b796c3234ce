import { readFileSync } from "node:fs";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { parse } from "dotenv";
import { refused } from "../core/errors.ts";
import type { Terminal } from "./terminal.ts";

/**
 * A variable that is set already stays as it is. Node's `util.parseEnv` is not used: it loses the variable that follows
 * a line of spaces, and a run without its DATABASE_URL goes to the database of the PG* variables.
 */
export function loadDotenv(file: string | undefined, env: Terminal["env"]): void {
  if (file === undefined) return;
  for (const [name, value] of Object.entries(parse(textOf(file)))) env[name] ??= value;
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
