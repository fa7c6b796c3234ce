import { stringify } from "yaml";
import { printable } from "../core/words.ts";

/** A name as YAML: on one line, and the same inside braces as outside. */
export function flowScalar(name: string): string {
  if (/^[\w.-]+$/.test(name)) return stringify(name).trimEnd();
  return printable(JSON.stringify(name)).replaceAll("\ufffd", "\\ufffd");
}
