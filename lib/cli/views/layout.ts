import { printable } from "../../core/words.ts";
import { type Line, prose, type Span, type Style, spansOf, styled } from "../text.ts";

export { firstFew } from "../../output/prose/amounts.ts";

const LABEL_WIDTH = 11;

/** Indented values under one label. No values, no lines. */
export function field(label: string, values: (string | Span)[], style: Style = "dim"): Line[] {
  return values.map((value, index) => [
    "  ",
    styled(style, (index === 0 ? label : "").padEnd(LABEL_WIDTH)),
    typeof value === "string" ? prose(value) : value,
  ]);
}

/** Something to copy, so it is never folded. */
export const command = (text: string): Span => styled("cyan", text);

export const codeLines = (text: string): Span[] =>
  text.split(/\r?\n/).map((line) => command(line.replaceAll("\t", "  ")));

/** The engine's messages put each problem on a line, and its remedy, indented, on the next. */
export const messageLines = (message: string): Span[] =>
  message.split("\n").map((line) => (line.startsWith("  ") ? command(line.trim()) : prose(line)));

export const nextStep = (lead: string, text: string): Line[] => [[prose(lead)], ["  ", command(text)]];

/** Those that are not empty, with a blank line between them. */
export function paragraphs(...blocks: Line[][]): Line[] {
  return blocks
    .filter((block) => block.length > 0)
    .flatMap((block, index) => (index ? ["", ...block] : block));
}

/** The columns whose headings are in `numeric` are aligned to the right. */
export function table(headings: string[], body: (string | Span)[][], numeric: string[] = []): Line[] {
  const cells = [headings.map((heading) => styled("dim", heading)), ...body].map((row) =>
    spansOf(row).map((cell) => ({ ...cell, text: printable(cell.text) })),
  );
  const widths = headings.map((_, column) => Math.max(...cells.map((row) => row[column]?.text.length ?? 0)));
  return cells.map((row) =>
    row.flatMap((cell, column) => {
      const padding = " ".repeat((widths[column] ?? 0) - cell.text.length);
      return numeric.includes(headings[column] ?? "") ? ["  ", padding, cell] : ["  ", cell, padding];
    }),
  );
}
