import { distance } from "fastest-levenshtein";

/** A sentence to append to a message, with its leading space, or nothing where no candidate is close. */
export function didYouMean(name: string, candidates: Iterable<string>): string {
  const typed = fold(name);
  let nearest: string | undefined;
  let limit = Math.max(2, Math.floor(typed.length / 3));
  for (const candidate of candidates) {
    const edits = distance(typed, fold(candidate));
    if (edits <= limit && edits < typed.length) {
      nearest = candidate;
      limit = edits - 1;
    }
  }
  return nearest === undefined ? "" : ` Did you mean ${JSON.stringify(nearest)}?`;
}

const fold = (name: string): string => name.toLowerCase().replace(/[-_ ]/g, "");

/** A user's text as a message shows it: quoted, on one line, and short. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 60 ? `${text.slice(0, 57)}...` : text);
}

/** `a`, `a or b`, `a, b or c`. */
export function inWords(items: readonly string[], conjunction: "and" | "or"): string {
  return items.length < 2
    ? items.join("")
    : `${items.slice(0, -1).join(", ")} ${conjunction} ${items.at(-1)}`;
}

/** What can move the cursor, start an escape sequence or reorder the text around it. */
const CONTROL = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

export const printable = (text: string): string => text.replace(CONTROL, escaped);

/** `toLocaleString` would load the locale data, which costs every command tens of milliseconds. */
export const formatNumber = (value: number): string => String(value).replace(/\B(?=(\d{3})+$)/g, ",");

export const oneLine = (sql: string): string => sql.replace(/\s+/g, " ");
