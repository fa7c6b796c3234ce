import { readFileSync } from "node:fs";
// Not by name, which would keep the program from starting on a Node before 20.12.
import util from "node:util";
import { refused } from "../core/errors.ts";
import type { Terminal } from "./terminal.ts";

/** A variable that is set already stays as it is, as with Node's own --env-file. */
export function loadDotenv(file: string | undefined, env: Terminal["env"]): void {
  if (file === undefined) return;
  for (const [name, value] of Object.entries(util.parseEnv(textOf(file)))) env[name] ??= value;
}

function textOf(file: string): string {
  let bytes: Buffer;
  try {
    bytes = readFileSync(file);
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw refused(
      `The --dotenv file ${file} ${code === "ENOENT" ? "does not exist" : `cannot be read (${code})`}.`,
    );
  }
  // Windows PowerShell writes UTF-16. The decoder also drops a byte order mark, which would join the first name.
  return new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? "utf-16le" : "utf-8").decode(bytes);
}
