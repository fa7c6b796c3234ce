import { RetentionError } from "../../core/errors.ts";
import type { Duration, Lookup, Setting, Unit } from "../types.ts";
import { parseDuration, parsePause, toMilliseconds } from "./duration.ts";
import { badValue, isDecimal, parseCount, parseShare, parseSwitch } from "./quantity.ts";

/** One kind of value. The file and a lookup's answer are read by the same rules. */
export interface Measure<T> {
  parse(text: string, unit?: Unit): T;
  /** Orders values, for `min`, `max` and the ceiling. */
  size(value: T): number;
  ceiling: { size: number; fault: string };
  /** The value that is no limit, where there can be one. */
  forever?: T;
}

export const FOREVER: Duration = { months: Infinity, days: 0, seconds: 0 };

export const DURATION: Measure<Duration> = {
  forever: FOREVER,
  parse: parseDuration,
  size: toMilliseconds,
  // PostgreSQL's calendar starts in 4713 BC, so a much earlier cut-off would be an error.
  ceiling: {
    size: toMilliseconds({ months: 5000 * 12, days: 0, seconds: 0 }),
    fault: "is longer than 5,000 years.",
  },
};

export const PAUSE: Measure<Duration> = {
  parse: parsePause,
  size: toMilliseconds,
  ceiling: { size: 3_600_000, fault: "is longer than an hour." },
};

export const COUNT: Measure<number> = {
  forever: Number.MAX_SAFE_INTEGER,
  parse: parseCount,
  size: Number,
  ceiling: { size: Number.MAX_SAFE_INTEGER, fault: "is too large." },
};

export const SHARE: Measure<number> = {
  parse: parseShare,
  size: Number,
  ceiling: { size: 1, fault: "is more than 100%. Write a half as 50% or 0.5." },
};

export const SWITCH: Measure<boolean> = {
  parse: parseSwitch,
  size: Number,
  ceiling: { size: 1, fault: "is neither true nor false." },
};

export function isLookup<T>(setting: Setting<T> | undefined): setting is Lookup<T> {
  return typeof setting === "object" && setting !== null && "query" in setting;
}

export function measure<T>(
  { parse, size, ceiling }: Measure<T>,
  text: string,
  { unit, min, max }: Omit<Lookup<T>, "query"> = {},
): T {
  let value = parse(text.trim(), unit);
  if (min !== undefined && size(value) < size(min)) value = min;
  if (max !== undefined && size(value) > size(max)) value = max;
  if (!(size(value) <= ceiling.size)) throw badValue(text, ceiling.fault);
  return value;
}

export const readDuration = reader(DURATION);
export const readPause = reader(PAUSE);
export const readCount = reader(COUNT);
export const readShare = reader(SHARE);
export const readSwitch = reader(SWITCH);

/** Makes the function that turns what a lookup's query gave, as text, into the setting. */
export function reader<T>(kind: Measure<T>): (lookup: Lookup<T>, text: string | null) => T {
  return (lookup, text) => {
    // A jsonb value arrives as its text: null is spelt out, and a string keeps its quotes.
    const value = text === null || text === "null" ? null : text.replace(/^"(.*)"$/, "$1").trim();
    if (kind.forever !== undefined && lookup.forever?.some((each) => isSameValue(each, value)))
      return kind.forever;
    if (value === null) {
      if (lookup.default !== undefined) return lookup.default;
      throw new RetentionError("permanent", "the lookup found no value, and has no default.");
    }
    try {
      return measure(kind, value, lookup);
    } catch (error) {
      if (!(error instanceof RetentionError)) throw error;
      throw new RetentionError("permanent", `the lookup's value ${error.message}`);
    }
  };
}

/** 0, 0.0 and an interval of no length are one value. */
function isSameValue(written: string | null, found: string | null): boolean {
  if (written === null || found === null) return written === found;
  const [a = "", b = ""] = [written, found].map((text) => text.toLowerCase().replace(/^pt0s$/, "0"));
  return a === b || (isDecimal(a) && isDecimal(b) && Number(a) === Number(b));
}
