import { type SQL, sql } from "drizzle-orm";
import type { Column, Table } from "../../postgres/catalog/catalog.ts";
import { aliased, cast, column, fragment, text } from "../../postgres/sql.ts";
import { BindError, type Binder, compiles, probe } from "../../rule/binder.ts";
import { TIME_TYPES } from "../../rule/timing.ts";
import type { SetValue } from "./index.ts";

export interface Assignment {
  column: Column;
  value: SetValue;
}

export function newValue(alias: string, { column: target, value }: Assignment, unstamped: SQL): SQL {
  const current = column(alias, target.name);
  switch (value.kind) {
    case "null":
      return sql`null`;
    case "literal":
      return sql`(select ${cast(text(value.text), target.type)})`;
    case "now":
      return sql`coalesce(${current}, ${cast(sql`now()`, target.type)})`;
    case "sql":
      // Once only: a hash of a hash is another value.
      return sql`case when ${unstamped} then ${cast(fragment(value.sql), target.type)} else ${current} end`;
  }
}

/** Compared as text, because some types, such as json, have no equality. */
export function differs(alias: string, { column: target, value }: Assignment): SQL | undefined {
  const current = column(alias, target.name);
  switch (value.kind) {
    case "null":
      return sql`${current} is distinct from null`;
    case "literal":
      return sql`${current}::text is distinct from (select ${cast(text(value.text), target.fullType)}::text)`;
    case "now":
      return sql`${current} is null`;
    case "sql":
      return undefined;
  }
}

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
      throw new BindError(`now() stamps only where null, and ${it} is NOT NULL. Use a nullable column.`);
  }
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
