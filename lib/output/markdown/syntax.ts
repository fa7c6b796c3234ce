import { oneLine, printable } from "../../core/words.ts";

/* Whatever comes from the policy file or the database goes through `text`, `code` or `fenced`, and stays text. */

/** An underscore between two letters or digits means nothing, and is left as it is for those who read the source. */
const MARKUP = /[\\`*[\]|~$#]|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])/gu;

const ENTITIES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

/** For a cell, or the middle of a line. */
export const text = (value: string): string =>
  printable(oneLine(value))
    .replace(MARKUP, "\\$&")
    .replace(/[&<>]/g, (character) => ENTITIES[character] ?? "");

/** Renderers disagree about a pipe or a backslash in a code span in a cell, so a name that is not plain gets none. */
export const code = (name: string): string => (/^[\p{L}\p{N}_.-]+$/u.test(name) ? `\`${name}\`` : text(name));

export function fenced(language: string, content: string): string {
  const longest = [...content.matchAll(/`+/g)].reduce((most, [run]) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${fence}${language}\n${content.trimEnd()}\n${fence}`;
}

/** The columns whose headings are in `numeric` are aligned to the right. One that is empty throughout is left out. */
export function table(headings: string[], body: string[][], numeric: string[] = []): string {
  const rule = headings.map((heading) => (numeric.includes(heading) ? "---:" : "---"));
  const isUsed = headings.map((_, column) => body.some((row) => row[column]));
  return [headings, rule, ...body]
    .map((row) => `| ${row.filter((_, column) => isUsed[column]).join(" | ")} |`)
    .join("\n");
}

export type Fact = [label: string, ...markdown: (string | undefined)[]];

/** A list of those that have something to say. */
export const facts = (stated: Fact[]): string =>
  stated
    .flatMap(([label, ...values]) => (values[0] ? `- **${label}:** ${values.join("<br>")}` : []))
    .join("\n");

export const document = (blocks: string[]): string => `${blocks.join("\n\n")}\n`;
