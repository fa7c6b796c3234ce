import * as z from "zod";
import type { Lookup, Unit } from "../types.ts";
import { UNITS, unitNamed } from "../values/duration.ts";
import { refuseThousandsSeparator } from "../values/quantity.ts";
import { COUNT, DURATION, type Measure, measure, PAUSE, SHARE, SWITCH } from "../values/setting.ts";
import { parseTimeOfDay } from "../values/window.ts";
import { attempt, type Context, listOf, mapping, oneOf, reading, refuse, sql } from "./fields.ts";

const amount = z.union([z.string(), z.number()]);
const flag = z.union([z.boolean(), z.string(), z.number()]);

const query = sql.describe("A SQL query that gives one value, read when the work is done.");
const bounded = {
  query,
  default: amount.optional().describe("Used when the query gives no row, or null."),
  min: amount.optional().describe("A smaller value from the query is raised to this."),
  max: amount.optional().describe("A larger value from the query is lowered to this."),
};
const timed = { ...bounded, unit: oneOf(UNITS, unitNamed).optional().describe("What a bare number counts.") };

/** A value that a person typed, where a database would not write a thousands separator. */
export function typed<T>(kind: Measure<T>, text: string, unit?: Unit): T {
  if (!text.endsWith("%")) refuseThousandsSeparator(text);
  return measure(kind, text, { unit });
}

type Bound = "default" | "min" | "max";
type WrittenLookup = { query: string; unit?: Unit } & { [key in Bound]?: string | number | boolean };

function lookup<T>(kind: Measure<T>) {
  return ({ query, unit, ...written }: WrittenLookup, context: Context): Lookup<T> => {
    const result: Lookup<T> = { query, ...(unit && { unit }) };
    for (const key of ["default", "min", "max"] as const) {
      if (key in written)
        result[key] = attempt(context, () => typed(kind, String(written[key]), unit), [key]);
    }
    if (context.issues.length > 0) return z.NEVER;

    const exceeds = (a?: T, b?: T) => a !== undefined && b !== undefined && kind.size(a) > kind.size(b);
    if (exceeds(result.min, result.max)) return refuse(context, "is more than max.", ["min"]);
    if (exceeds(result.min, result.default)) return refuse(context, "is less than min.", ["default"]);
    if (exceeds(result.default, result.max)) return refuse(context, "is more than max.", ["default"]);
    return result;
  };
}

const fixed = <T>(kind: Measure<T>) => reading((text) => typed(kind, text));

export const durationSetting = z.union([
  amount.transform(fixed(DURATION)),
  mapping(timed).transform(lookup(DURATION)),
]);
export const pauseSetting = z.union([
  amount.transform(fixed(PAUSE)),
  mapping(timed).transform(lookup(PAUSE)),
]);
export const countSetting = z.union([
  amount.transform(fixed(COUNT)),
  mapping(bounded).transform(lookup(COUNT)),
]);
export const shareSetting = z.union([
  amount.transform(fixed(SHARE)),
  mapping(bounded).transform(lookup(SHARE)),
]);

const forever = listOf(z.union([amount, z.null()]))
  .optional()
  .describe("Values from the query that mean no limit, such as 0 or -1.");

/** A lookup that may say that nothing expires. */
function endlessLookup<T>(kind: Measure<T>) {
  return (
    { forever = [], ...written }: WrittenLookup & { forever?: (string | number | null)[] },
    context: Context,
  ): Lookup<T> => {
    const { default: fallback, ...others } = written;
    const isEndless = /^for ?ever$/i.test(String(fallback).trim());
    const values = [
      ...forever.map((value) => (value === null ? null : String(value).trim())),
      ...(isEndless ? [null] : []),
    ];
    return {
      ...lookup(kind)(isEndless ? others : written, context),
      ...(values.length > 0 && { forever: values }),
    };
  };
}

export const periodSetting = z.union([
  amount.transform(fixed(DURATION)),
  mapping({ ...timed, forever }).transform(endlessLookup(DURATION)),
]);

export const newestSetting = z.union([
  amount.transform(fixed(COUNT)),
  mapping({ ...bounded, forever }).transform(endlessLookup(COUNT)),
]);

export const fixedDuration = amount.transform(fixed(DURATION));
export const fixedCount = amount.transform(fixed(COUNT));

export const fixedSwitch = flag.transform(fixed(SWITCH));

export const switchSetting = z.union([
  fixedSwitch,
  mapping({ query, default: flag.optional() }).transform(lookup(SWITCH)),
]);

/** A query that gives no row, or null, is not true. */
export const queryCondition = sql.transform((query): Lookup<boolean> => ({ query, default: false }));

const timeOfDay = z.string().transform(reading(parseTimeOfDay));

export const window = mapping({
  from: timeOfDay.describe('When it opens, such as "01:00".'),
  to: timeOfDay.describe("When it closes, which may be after midnight."),
}).refine(
  ({ from, to }) => from !== to,
  "opens and closes at the same time. For the whole day, leave it out.",
);
