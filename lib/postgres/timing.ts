import { type SQL, sql } from "drizzle-orm";
import type { Moment, TimeSource } from "../policy/types.ts";
import { type Binder, findColumn, Misfit, probe, typeOf } from "./binder.ts";
import type { Timing } from "./rule.ts";
import { aliased, cast, column, fragment, integer, list, text } from "./sql.ts";

export const TIME_TYPES = ["timestamptz", "timestamp", "date"];

/** The type in which each kind of epoch number is compared. */
const EPOCH_TYPES: Record<string, string> = {
  int2: "bigint",
  int4: "bigint",
  int8: "bigint",
  numeric: "numeric",
  float4: "float8",
  float8: "float8",
};

export async function bindTiming(binder: Binder, sources: Moment): Promise<Timing> {
  const timings: Timing[] = [];
  for (const source of sources) timings.push(await bindSource(binder, source));
  const [first, ...others] = timings;
  if (first && others.length === 0) return first;
  return zoned(sql`coalesce(${list(timings.map(({ moment }) => moment))})`);
}

async function bindSource(binder: Binder, source: TimeSource): Promise<Timing> {
  if ("sql" in source) {
    const type = await typeOf(binder, aliased(binder.table), fragment(source.sql));
    if (type && !TIME_TYPES.includes(type))
      throw new Misfit(`the SQL gives ${type}, not a timestamp or a date.`);
    return zoned(sql`${fragment(source.sql)}::timestamptz`);
  }

  const { name, baseType, fullType } = findColumn(binder.table, source.column);
  const value = column(binder.table.name, name);
  const is = `column "${name}" is ${fullType}`;
  const epochType = EPOCH_TYPES[baseType];
  if (epochType) {
    if (!source.unit) {
      throw new Misfit(
        `${is}. If it holds epoch time, write { column: ${name}, unit: seconds } or milliseconds.`,
      );
    }
    return { ...epoch(value, epochType, source.unit === "seconds" ? 1 : 1000), column: name };
  }
  if (!TIME_TYPES.includes(baseType)) throw new Misfit(`${is}, not a timestamp, a date or an epoch number.`);
  if (source.unit) throw new Misfit(`${is}, so it takes no "unit".`);
  if (baseType === "timestamptz") {
    if (source.timezone) throw new Misfit(`${is}, so it takes no "timezone".`);
    return { ...zoned(value), column: name };
  }
  const zone = text(source.timezone ?? "UTC");
  if (source.timezone)
    await probe(binder, sql`select now() at time zone ${zone}`, "the time zone is unknown");
  return { ...zoneless(value, zone), column: name };
}

const zoned = (value: SQL): Timing => ({
  value,
  type: "timestamptz",
  moment: value,
  bound: (moment) => moment,
});

function zoneless(value: SQL, zone: SQL): Timing {
  const local = (moment: SQL): SQL => sql`((${moment}) at time zone ${zone})`;
  return {
    value,
    type: "timestamp",
    moment: sql`(${value}::timestamp at time zone ${zone})`,
    // In the hour that autumn repeats, a local time could be either of two moments. Assume the later.
    bound: (moment) =>
      sql`least(${local(moment)}, ${local(sql`${moment} + interval '1 hour'`)} - interval '1 hour')`,
  };
}

function epoch(value: SQL, type: string, perSecond: number): Timing {
  return {
    value,
    type,
    moment: sql`to_timestamp(${value}::float8 / ${integer(perSecond)})`,
    bound: (moment) => cast(sql`floor(extract(epoch from ${moment}) * ${integer(perSecond)})`, type),
  };
}
