import { type SQL, sql } from "drizzle-orm";
import { callsIn, hasSubquery, namesIn, readsClock } from "../../policy/values/fragment.ts";
import type { Column, Table } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import {
  ALWAYS,
  aliased,
  all,
  any,
  cast,
  column,
  constant,
  fragment,
  text,
  texts,
} from "../../postgres/sql.ts";
import { BindError, type Binder, compiles, probe } from "../../rule/binder.ts";
import type { Timing } from "../../rule/rule.ts";
import { TIME_TYPES } from "../../rule/timing.ts";
import type { SetValue } from "./index.ts";

export interface Assignment {
  column: Column;
  value: SetValue;
  /**
   * What says that a { sql } value is still to be written: an empty `stamp`, the `value` in the row, or, for one that reads
   * the clock, only the `others` that are written with it.
   */
  dueBy?: "stamp" | "value" | "others";
  /** Of `without`: the values to take out, as `text[]`. */
  removed?: SQL;
  /** Of a stamp: true of a row in which it is too old to count. */
  isStale?: SQL;
}

const lacksStamp = (alias: string, { column: { name }, isStale }: Assignment): SQL =>
  isStale
    ? sql`(${column(alias, name)} is null or (${isStale}) is true)`
    : sql`${column(alias, name)} is null`;

export const isUnstamped = (alias: string, assignments: Assignment[]): SQL =>
  all(assignments.filter(({ value }) => value.kind === "now").map((each) => lacksStamp(alias, each)));

export function newValue(alias: string, assignment: Assignment, unstamped: SQL): SQL {
  const { column: target, value, dueBy, removed } = assignment;
  const current = column(alias, target.name);
  switch (value.kind) {
    case "null":
      return sql`null`;
    case "literal":
      return sql`(select ${cast(text(value.text), target.type)})`;
    case "now":
      return sql`case when ${lacksStamp(alias, assignment)} then ${cast(sql`now()`, target.type)} else ${current} end`;
    case "without":
      return sql`case when ${current} is not null then array(
        select _element from unnest(${current}) with ordinality as _elements (_element, _place)
        where (lower(_element::text) = any(${removed})) is not true order by _place) end`;
    case "sql": {
      const computed = cast(fragment(value.sql), target.type);
      // Once only: a hash of a hash is another value.
      return dueBy === "stamp" ? sql`case when ${unstamped} then ${computed} else ${current} end` : computed;
    }
  }
}

/** Compared as text, because some types, such as json, have no equality. */
export function differs(alias: string, assignment: Assignment): SQL | undefined {
  const { column: target, value, dueBy, removed } = assignment;
  const current = column(alias, target.name);
  switch (value.kind) {
    case "null":
      return sql`${current} is distinct from null`;
    case "literal":
      return sql`${current}::text is distinct from (select ${cast(text(value.text), target.fullType)}::text)`;
    case "now":
      return lacksStamp(alias, assignment);
    case "without":
      return removed
        ? sql`exists (select from unnest(${current}) as _element where lower(_element::text) = any(${removed}))`
        : ALWAYS;
    case "sql":
      return dueBy === "value"
        ? sql`${current}::text is distinct from ${cast(fragment(value.sql), target.fullType)}::text`
        : undefined;
  }
}

export function isToAssign(alias: string, assignments: Assignment[]): SQL {
  const tests = assignments.flatMap((each) => differs(alias, each) ?? []);
  return tests.length > 0 ? any(tests) : ALWAYS;
}

/** The same assignments, whose `without` takes out the values of the rows in a from list. */
export const removing = (assignments: Assignment[], alias: string, from?: SQL): Assignment[] =>
  assignments.map((each) =>
    each.value.kind === "without"
      ? {
          ...each,
          removed: sql`array(select lower(${column(alias, each.value.column)}::text) ${from ? sql`from ${from}` : sql``})`,
        }
      : each,
  );

/** Writing it a second time changes nothing, since it reads nothing that is written and nothing that moves. */
export async function isSettled(tx: Transaction, expression: string, written: string[]): Promise<boolean> {
  if (
    readsClock(expression) ||
    hasSubquery(expression) ||
    namesIn(expression).some((each) => written.includes(each))
  )
    return false;
  const calls = callsIn(expression);
  return (
    calls.length === 0 ||
    (
      await tx.rows(
        sql`select from pg_proc where proname = any(${texts(calls)}::name[]) and provolatile = 'v'`,
      )
    ).length === 0
  );
}

/** A row's age may be written a moment after its stamp, by a trigger of the same update. */
export const isOlderThanAge = (alias: string, { name, baseType }: Column, age: Timing): SQL =>
  sql`${column(alias, name)} + ${constant(baseType === "date" ? "1 day" : "1 minute", "interval")} < ${age.moment} and ${age.moment} <= now()`;

export async function checkAssignment(
  binder: Binder,
  table: Table,
  alias: string,
  assignment: Assignment,
): Promise<void> {
  const { column: target, value } = assignment;
  const it = `column "${target.name}"`;
  if (target.generated) throw new BindError(`${it} is generated, so it cannot be set.`);
  if (table.key.includes(target.name))
    throw new BindError(`${it} is part of the table's key, so it cannot be set.`);

  if (value.kind === "null" && target.notNull)
    throw new BindError(`${it} is NOT NULL, so it cannot be set to null.`);
  if (value.kind === "now") {
    if (!TIME_TYPES.includes(target.baseType))
      throw new BindError(`${it} is ${target.fullType}, so now() cannot stamp it.`);
    if (target.notNull)
      throw new BindError(
        `now() stamps only where null, and ${it} is NOT NULL. Use a nullable column, or { sql: now() } to overwrite it.`,
      );
  }
  if (value.kind === "without" && !target.baseType.startsWith("_"))
    throw new BindError(`${it} is ${target.fullType}, and without needs an array.`);
  if (value.kind === "sql") {
    await compiles(binder, aliased(table, alias), sql`${cast(fragment(value.sql), target.type)} is null`);
  }
  if (value.kind === "literal") {
    if (/^(time|date)/.test(target.baseType) && /\b(now|today|tomorrow|yesterday)\b/i.test(value.text)) {
      throw new BindError(
        `"${value.text}" is another value each time, so ${it} would never be done. Write now().`,
      );
    }
    const [stored, whole] = [target.fullType, target.type].map((type) => cast(text(value.text), type));
    const read = await probe<{ cut: boolean }>(
      binder,
      sql`select ${stored}::text <> ${whole}::text as cut`,
      `the value does not fit ${it}`,
    );
    if (read?.cut && ["varchar", "bpchar"].includes(target.baseType)) {
      throw new BindError(`the value is too long for ${it}, which is ${target.fullType}.`);
    }
  }
}
