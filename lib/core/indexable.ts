import { createHash } from "node:crypto";

/** A b-tree entry holds about 2,700 bytes. */
const MOST_BYTES = 2_000;

/** The text itself where an index can hold it, or else its start and a hash of the whole. */
export function indexable(text: string): string {
  if (Buffer.byteLength(text) <= MOST_BYTES) return text;
  return `${[...text].slice(0, 100).join("")}… ${createHash("sha256").update(text).digest("hex")}`;
}
