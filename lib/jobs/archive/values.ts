import type { SchemaElement } from "hyparquet-writer";

/* From PostgreSQL's text, as our transactions have it written (ISO dates), to Parquet's values. */

export interface ParquetType {
  element: Omit<SchemaElement, "name">;
  /** Undefined for a value that the type cannot hold. */
  read(text: string): string | number | bigint | boolean | undefined;
}

/** DuckDB reads the largest value of each type, and its negative, as infinity. */
const ENDLESS_DAYS = 2 ** 31 - 1;
const ENDLESS_MICROSECONDS = 2n ** 63n - 1n;

const MOMENT = /^(\d+)-(\d\d)-(\d\d)(?: (\d\d):(\d\d):(\d\d)(?:\.(\d+))?([+-][\d:]+)?)?( BC)?$/;

/** The calendar repeats after this, which lets `Date` count years that are beyond its own range. */
const CYCLE = { years: 400, days: 146_097 };

function daysOf([, year, month, day, , , , , , isBC]: RegExpExecArray): number {
  const since2000 = (isBC ? 1 - Number(year) : Number(year)) - 2000;
  const cycles = Math.floor(since2000 / CYCLE.years);
  const alike = Date.UTC(2000 + since2000 - cycles * CYCLE.years, Number(month) - 1, Number(day));
  return alike / 86_400_000 + cycles * CYCLE.days;
}

function readDate(text: string): number | undefined {
  if (text.endsWith("infinity")) return text === "infinity" ? ENDLESS_DAYS : -ENDLESS_DAYS;
  const parts = MOMENT.exec(text);
  return parts ? daysOf(parts) : undefined;
}

const secondsOf = ([hours, minutes = "0", seconds = "0"]: (string | undefined)[]): number =>
  Number(hours) * 3_600 + Number(minutes) * 60 + Number(seconds);

function readTimestamp(text: string): bigint | undefined {
  if (text.endsWith("infinity")) return text === "infinity" ? ENDLESS_MICROSECONDS : -ENDLESS_MICROSECONDS;
  const parts = MOMENT.exec(text);
  if (!parts) return undefined;
  const [, , , , hour, minute, second, fraction = "", offset = "+00"] = parts;
  const east = (offset.startsWith("-") ? -1 : 1) * secondsOf(offset.slice(1).split(":"));
  const seconds = daysOf(parts) * 86_400 + secondsOf([hour, minute, second]) - east;
  const microseconds = BigInt(seconds) * 1_000_000n + BigInt(Number(fraction.padEnd(6, "0")));
  // PostgreSQL counts from 2000, so its last thirty years are beyond Parquet's.
  return microseconds < ENDLESS_MICROSECONDS ? microseconds : undefined;
}

/** The one `real` whose shortest text rounds to its neighbour when it is read as a double first. */
const readReal = (text: string): number => Number(text.replace("7.038531e-26", "7.0385307e-26"));

const timestamp = (isAdjustedToUTC: boolean): ParquetType => ({
  element: { type: "INT64", logical_type: { type: "TIMESTAMP", unit: "MICROS", isAdjustedToUTC } },
  read: readTimestamp,
});

const TEXT: ParquetType = {
  element: { type: "BYTE_ARRAY", converted_type: "UTF8", logical_type: { type: "STRING" } },
  read: (text) => text,
};

/** No `numeric` is a DECIMAL, since even one with a precision can be NaN. */
const TYPES = new Map<string, ParquetType>([
  ["bool", { element: { type: "BOOLEAN" }, read: (text) => text.startsWith("t") }],
  ["int2", { element: { type: "INT32", converted_type: "INT_16" }, read: Number }],
  ["int4", { element: { type: "INT32" }, read: Number }],
  ["int8", { element: { type: "INT64" }, read: BigInt }],
  ["float4", { element: { type: "FLOAT" }, read: readReal }],
  ["float8", { element: { type: "DOUBLE" }, read: Number }],
  ["date", { element: { type: "INT32", converted_type: "DATE" }, read: readDate }],
  ["timestamp", timestamp(false)],
  ["timestamptz", timestamp(true)],
]);

/** By the catalog's name for a type. */
export const parquetTypeOf = (type: string): ParquetType => TYPES.get(type) ?? TEXT;
