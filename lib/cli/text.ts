import { printable } from "../core/words.ts";
import type { Stream, Terminal } from "./terminal.ts";

const STYLES = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33, cyan: 36 };

export type Style = keyof typeof STYLES;

export interface Span {
  text: string;
  style?: Style;
  /** Ends its line. On a terminal it is folded, and continues under its own first word. */
  folds?: boolean;
}

/** Views return lines, never escape codes, so that `render` can make every character of them harmless. */
export type Line = string | (string | Span)[];

export const styled = (style: Style, text: string): Span => ({ text, style });
export const prose = (text: string, style?: Style): Span => ({ text, style, folds: true });

export const spansOf = (line: Line): Span[] =>
  [line].flat().map((span) => (typeof span === "string" ? { text: span } : span));

export function toJson(document: unknown): string {
  const lines = JSON.stringify(document, null, 2).split("\n");
  return `${lines.map(printable).join("\n")}\n`;
}

export const isInteractive = (stream: Stream, env: Terminal["env"]): boolean =>
  stream.isTTY === true && env.TERM !== "dumb";

const WIDEST = 110;
const NARROWEST = 20;

export function render(lines: Line[], stream: Stream, env: Terminal["env"]): string {
  const coloured = isInteractive(stream, env) && !env.NO_COLOR;
  const width = stream.isTTY && stream.columns ? Math.min(stream.columns, WIDEST) : Number.POSITIVE_INFINITY;
  const renderLine = (line: Line): string => {
    let column = 0;
    const parts = spansOf(line).map(({ text, style, folds }) => {
      const safe = printable(text);
      const shown = folds
        ? fold(safe, Math.max(width - column, NARROWEST)).join(`\n${" ".repeat(column)}`)
        : safe;
      column += safe.length;
      return coloured && style ? `\x1b[${STYLES[style]}m${shown}\x1b[0m` : shown;
    });
    return `${parts.join("").trimEnd()}\n`;
  };
  return lines.map(renderLine).join("");
}

function fold(text: string, width: number): string[] {
  const rows: string[] = [];
  for (const word of text.split(" ")) {
    const last = rows.at(-1);
    if (last !== undefined && last.length + word.length < width) rows[rows.length - 1] = `${last} ${word}`;
    else rows.push(word);
  }
  return rows;
}
