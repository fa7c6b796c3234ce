import { type SQL, sql } from "drizzle-orm";
import type { Column, Table, TableName } from "./catalog/catalog.ts";

export const name = (identifier: string): SQL => sql`${sql.identifier(identifier)}`;

export const column = (alias: string, identifier: string): SQL => sql`${name(alias)}.${name(identifier)}`;

export const qualified = (table: Pick<TableName, "schema" | "name">): SQL => column(table.schema, table.name);

/** Under its bare name, as a policy's SQL expects it. */
export const aliased = (table: Table, alias: string = table.name): SQL =>
  alias === table.name ? qualified(table) : sql`${qualified(table)} as ${name(alias)}`;

/** The rows that a foreign key covers: all partitions, but no inheritance children. */
export const only = (table: Table): SQL =>
  table.partitioned ? qualified(table) : sql`only ${qualified(table)}`;

/** On lines of its own, so that neither an `or` nor a trailing comment reaches past it. */
export const fragment = (text: string): SQL => sql.raw(`(\n${text.trim()}\n)`);

export const list = (items: SQL[]): SQL => sql.join(items, sql`, `);

export const lines = (items: SQL[]): SQL => sql.join(items, sql`\n`);

export const unionAll = (queries: SQL[]): SQL => sql.join(queries, sql`\nunion all\n`);

/** Left out where it is one of several conditions. */
export const ALWAYS = sql`true`;

export function all(conditions: (SQL | undefined)[]): SQL {
  const given = conditions.filter((condition) => condition !== undefined && condition !== ALWAYS);
  return given.length > 0 ? sql.join(given, sql`\nand `) : ALWAYS;
}

export function any(conditions: SQL[]): SQL {
  if (conditions.includes(ALWAYS)) return ALWAYS;
  return conditions.length > 0 ? sql`(${sql.join(conditions, sql`\nor `)})` : sql`false`;
}

/** `type` comes from the catalog's `format_type`, which quotes it. */
export const cast = (value: SQL, type: string): SQL => sql`${value}::${sql.raw(type)}`;

/** Values travel as text, which neither JavaScript nor a driver's serialiser can round. */
export const text = (value: string | null): SQL => sql`${value}::text`;

const element = (value: string | null): string =>
  value === null ? "NULL" : `"${value.replace(/["\\]/g, "\\$&")}"`;

export const texts = (values: (string | null)[]): SQL => sql`${`{${values.map(element).join()}}`}::text[]`;

export const integer = (value: number): SQL => sql.raw(BigInt(value).toString());

export const atMost = (limit: number | undefined): SQL =>
  limit === undefined ? sql`` : sql`limit ${integer(limit)}`;

/** A constant that the planner can see, and that is not parsed again for each row. */
export const constant = (value: string | null, type: string): SQL => cast(sql`${value}`.inlineParams(), type);

/** A value in the form in which undo records keep it. */
export function asText(alias: string, { name: wanted, asOutput }: Column): SQL {
  const value = column(alias, wanted);
  return asOutput ? sql`(case when ${value} is not null then concat(${value}) end)` : sql`${value}::text`;
}

/** A row as `text[]`. */
export const image = (alias: string, columns: Column[]): SQL =>
  sql`array[${list(columns.map((each) => asText(alias, each)))}]::text[]`;

/**
 * Two lists of rows, joined in linear time. The planner takes such lists for a row or two, and would read one again
 * for each row of the other. A full join it can only hash or merge, and `offset 0` keeps it full.
 */
export const paired = (left: SQL, right: SQL, columns: string): SQL =>
  sql`(select * from (${left}) as _left full join (${right}) as _right using (${sql.raw(columns)}) offset 0)`;
