import { isObject, refused } from "../core/errors.ts";
import type { PolicyResult } from "../core/results.ts";

/** Lambda's limit is 6 MB, with the envelope. */
const MOST_BYTES = 5_000_000;
/** The first that fits is taken. */
const MOST_HOLDS = [1_000, 100, 5];

/** `result`, small enough for Lambda to return. Held groups are the list that grows with the data. */
export function fitted(result: unknown): unknown {
  for (const most of MOST_HOLDS) {
    const json = JSON.stringify(result, (_, value: unknown) =>
      hasHolds(value) ? firstHolds(value, most) : value,
    );
    if (Buffer.byteLength(json) <= MOST_BYTES) return JSON.parse(json);
  }
  throw refused(
    "The answer is more than Lambda can return. Ask for less, as with --policy.",
    "ReplyTooLarge",
  );
}

type Holding = Pick<PolicyResult, "holds" | "moreHolds">;

const hasHolds = (value: unknown): value is Holding => isObject(value) && Array.isArray(value.holds);

export function firstHolds<Result extends Holding>(result: Result, most: number): Result {
  const moreHolds = result.holds.length - most;
  return moreHolds > 0 ? { ...result, holds: result.holds.slice(0, most), moreHolds } : result;
}
