import type { SchemaElement } from "hyparquet-writer";

/* From PostgreSQL's text, as our transactions have it written (ISO dates), to Parquet's values. */

export interface ParquetType {
  element: Omit<SchemaElement, "name">;
  /** Undefined for a value that the type cannot hold. */
  read(text: string): string | number | bigint | boolean | undefined;
  /** What stands in for such a value. */
  nearest?(text: string): number | bigint | undefined;
}

const secondsOf = ([hours, minutes = "0", seconds = "0"]: (string | undefined)[]): number =>
  Number(hours) * 3_600 + Number(minutes) * 60 + Number(seconds);

function readTimestamp(text: string): bigint | undefined {
  const parts = MOMENT.exec(text);
  if (!parts) return undefined;
  const [, , , , hour, minute, second, fraction = "", offset = "+00"] = parts;
  const east = (offset.startsWith("-") ? -1 : 1) * secondsOf(offset.slice(1).split(":"));
  const seconds = daysOf(parts) * 86_400 + secondsOf([hour, minute, second]) - east;
  if (seconds < Date.parse(FIRST_DAY) / 1000 || seconds >= Date.parse(LAST_DAY) / 1000 + 86_400)
    return undefined;
  return BigInt(seconds) * 1_000_000n + BigInt(Number(fraction.padEnd(6, "0")));
}

/** Only the years from 1 to 9999. Beyond them, and at infinity, readers fail or disagree. */
const MOMENT = /^(\d{4})-(\d\d)-(\d\d)(?: (\d\d):(\d\d):(\d\d)(?:\.(\d+))?([+-][\d:]+)?)?$/;
const [FIRST_DAY, LAST_DAY] = ["0001-01-01", "9999-12-31"];
const isEarly = (text: string): boolean => /^-|^0|BC$/.test(text);

const daysOf = ([, year, month, day]: RegExpExecArray): number =>
  Date.parse(`${year}-${month}-${day}`) / 86_400_000;

function readDate(text: string): number | undefined {
  const parts = MOMENT.exec(text);
  return parts ? daysOf(parts) : undefined;
}

/** The one `real` whose shortest text rounds to its neighbour when it is read as a double first. */
const readReal = (text: string): number => Number(text.replace("7.038531e-26", "7.0385307e-26"));

const timestamp = (isAdjustedToUTC: boolean): ParquetType => ({
  element: { type: "INT64", logical_type: { type: "TIMESTAMP", unit: "MICROS", isAdjustedToUTC } },
  read: readTimestamp,
  nearest: (text) => readTimestamp(isEarly(text) ? `${FIRST_DAY} 00:00:00` : `${LAST_DAY} 23:59:59.999999`),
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
  [
    "date",
    {
      element: { type: "INT32", converted_type: "DATE" },
      read: readDate,
      nearest: (text) => readDate(isEarly(text) ? FIRST_DAY : LAST_DAY),
    },
  ],
  ["timestamp", timestamp(false)],
  ["timestamptz", timestamp(true)],
]);

/** By the catalog's name for a type. */
export const parquetTypeOf = (type: string): ParquetType => TYPES.get(type) ?? TEXT;
