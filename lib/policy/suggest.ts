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
