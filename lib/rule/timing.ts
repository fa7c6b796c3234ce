import { type SQL, sql } from "drizzle-orm";
import type { Moment, TimeSource } from "../policy/types.ts";
import { PER_SECOND } from "../policy/values/duration.ts";
import { hasSubquery, namesIn } from "../policy/values/fragment.ts";
import type { Column, Table } from "../postgres/catalog/catalog.ts";
import { columnsNamed } from "../postgres/catalog/catalog.ts";
import { aliased, cast, column, constant, fragment, integer, list, name, text } from "../postgres/sql.ts";
import { BindError, type Binder, columnOf, findColumn, probe, requireVisible, typeOf } from "./binder.ts";
import { bindJoin } from "./join.ts";
import type { Rule, Timing } from "./rule.ts";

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
  return {
    ...zoned(sql`coalesce(${list(timings.map(({ moment }) => moment))})`),
    standIns: timings.flatMap(({ standIns }) => standIns),
    joins: timings.flatMap(({ joins = [] }) => joins),
  };
}

async function bindSource(binder: Binder, source: TimeSource): Promise<Timing> {
  if ("sql" in source) {
    const type = await typeOf(binder, aliased(binder.table), fragment(source.sql));
    if (type && !TIME_TYPES.includes(type))
      throw new BindError(`the SQL gives ${type}, not a timestamp or a date.`);
    return zoned(sql`${fragment(source.sql)}::timestamptz`);
  }

  if (source.related) {
    const join = await bindJoin(binder, source.related);
    const { moment } = await bindSource(
      { ...binder, table: { ...requireVisible(join.table), name: join.alias } },
      { ...source, related: undefined },
    );
    return { ...zoned(sql`(select max(${moment}) from ${join.from} where ${join.on})`), joins: [join] };
  }

  const { name, baseType, fullType } = findColumn(binder.table, source.column);
  const value = column(binder.table.name, name);
  const is = `column "${name}" is ${fullType}`;
  const epochType = EPOCH_TYPES[baseType];
  if (epochType) {
    if (!source.unit) {
      throw new BindError(
        `${is}. If it holds epoch time, write { column: ${name}, unit: seconds }, or milliseconds, microseconds or nanoseconds.`,
      );
    }
    const perSecond = PER_SECOND[source.unit];
    const standIn = sql`${value} < ${integer(SECONDS_OF_1970 * perSecond)}`;
    const words = `a number that falls in 1970 or before when read as ${source.unit}`;
    return ofColumn(epoch(value, epochType, perSecond), name, standIn, words);
  }
  if (!TIME_TYPES.includes(baseType))
    throw new BindError(`${is}, not a timestamp, a date or an epoch number. ${sqlAdvice(name, baseType)}`);
  if (source.unit) throw new BindError(`${is}, so it takes no "unit".`);
  // A day on each side counts too, since the zero of a program's time type may be in any zone.
  const isZero = sql`(${value} < '0002-01-01' and ${value} >= '0001-12-31 BC'
    or ${value} between ${constant("1969-12-31 00:00+00", baseType)} and ${constant("1970-01-02 00:00+00", baseType)})`;
  const words = "a date in year 1, or within a day of 1970-01-01";
  if (baseType === "timestamptz") {
    if (source.timezone) throw new BindError(`${is}, so it takes no "timezone".`);
    return ofColumn(zoned(value), name, isZero, words);
  }
  const zone = text(source.timezone ?? binder.file.timezone ?? "UTC");
  if (source.timezone)
    await probe(binder, sql`select now() at time zone ${zone}`, "the time zone is unknown");
  return ofColumn(zoneless(value, zone), name, isZero, words);
}

function sqlAdvice(name: string, baseType: string): string {
  const value = /^[a-z_][a-z\d_]*$/.test(name) ? name : `"${name.replaceAll('"', '""')}"`;
  const example =
    baseType === "uuid"
      ? `to_timestamp(('x' || left(replace(${value}::text, '-', ''), 12))::bit(48)::bigint / 1000.0)`
      : `${value}::text::timestamptz`;
  const condition = baseType === "uuid" ? "If every one is of version 7" : "If it holds a time";
  return `${condition}, give that as { sql }, such as { sql: ${JSON.stringify(example)} }.`;
}

const SECONDS_OF_1970 = 365 * 86_400;

type Reading = Pick<Timing, "value" | "type" | "moment" | "bound">;

/** Programs store the zero of their time type where they mean "never", which must not count as long ago. */
const ofColumn = (reading: Reading, name: string, standIn: SQL, words: string): Timing => ({
  ...reading,
  column: name,
  isDated: sql`not (${standIn})`,
  moment: sql`(case when not (${standIn}) then ${reading.moment} end)`,
  standIns: [{ column: name, condition: standIn, words }],
});

const zoned = (value: SQL): Timing => ({
  value,
  type: "timestamptz",
  isDated: sql`${value} is not null`,
  moment: value,
  standIns: [],
  bound: (moment) => moment,
});

function zoneless(value: SQL, zone: SQL): Reading {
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

function epoch(value: SQL, type: string, perSecond: number): Reading {
  return {
    value,
    type,
    moment: sql`to_timestamp(${value}::float8 / ${integer(perSecond)})`,
    // In nanoseconds, a cut-off of some centuries ago would not fit a bigint. Unlike `greatest`, this keeps a null.
    bound: (moment) =>
      cast(sql`numeric_larger(floor(extract(epoch from ${moment}) * ${integer(perSecond)}), -9e18)`, type),
  };
}

const READS_CLOCK =
  /\b(now\(\)|current_(timestamp|date)|localtimestamp|(clock|statement|transaction)_timestamp\(\))/i;

/** Such a column more likely says when a row was made than when it expires. */
export function defaultsToNow(table: Table, sources: Moment): boolean {
  return sources.some((source) => {
    const fallback = ("column" in source && !source.related && columnOf(table, source.column)?.default) || "";
    return READS_CLOCK.test(fallback) && !fallback.includes(" + ");
  });
}

/** A time that expires rows, and by whose column the table is partitioned. */
export interface Partitioning {
  timing: Timing;
  column: Column;
  /** A row's value of that column. */
  value: SQL;
  /** The time, in the terms of `timing`, of a row that has this value. */
  timeAt(value: SQL): SQL;
}

/** The time is the column itself, or SQL that reads no other, as for a version 7 uuid or a day written as a number. */
export function partitioningOf({
  table,
  age,
  at,
  policy,
}: Pick<Rule, "table" | "age" | "at" | "policy">): Partitioning | undefined {
  const times: [Timing | undefined, Moment | undefined][] = [
    [policy.expire.after && age, policy.age],
    [at, policy.expire.at],
  ];
  for (const [timing, [source, ...others] = []] of times) {
    const isDerived = source && "sql" in source && others.length === 0 && !hasSubquery(source.sql);
    const [read, ...more] = columnsNamed(table, isDerived ? namesIn(source.sql) : [timing?.column ?? ""]);
    if (!timing || !read || more.length > 0 || !table.rangeColumns.includes(read.name)) continue;

    const timeAt = (value: SQL): SQL =>
      isDerived
        ? sql`(select ${timing.value} from (select ${value} as ${name(read.name)}) as ${name(table.name)} where ${value} is not null)`
        : value;
    return { timing, column: read, value: column(table.name, read.name), timeAt };
  }
  return undefined;
}
