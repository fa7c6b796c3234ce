import * as z from "zod";
import { badValue } from "./quantity.ts";
import {
  attempt,
  byColumn,
  expression,
  listOf,
  mapping,
  name,
  oneOf,
  refuse,
  scalar,
} from "./schema-fields.ts";
import { quote } from "./suggest.ts";
import type { SetValue } from "./types.ts";

export const deleteRow = z
  .union([
    z.null().transform(() => undefined),
    z.boolean().transform((on, context) => {
      if (!on) refuse(context, 'cannot be false. Remove the action, or put "if: false" beside it.');
      return undefined;
    }),
    mapping({
      with: listOf(name, { mayBeEmpty: true })
        .optional()
        .describe("Tables whose rows below this one are deleted too."),
    }),
  ])
  .transform((written) => ({ kind: "delete" as const, with: written?.with ?? [] }))
  .describe("Delete the row.");

function literal(value: string | number | boolean): SetValue {
  const text = String(value);
  if (Number.isInteger(value) && !Number.isSafeInteger(value)) {
    throw badValue(text, "has more digits than a JavaScript number holds. Write it as a string.");
  }
  if (text.includes("\0")) throw badValue(text, "has a NUL character.");
  return { kind: "literal", text };
}

function plainValue(value: string | number | boolean): SetValue {
  const text = String(value).trim();
  if (/^(now\s*\(\s*\)|current_timestamp)$/i.test(text)) return { kind: "now" };
  // Taken as text, `md5(email)` would overwrite every address with those ten characters.
  if (/^[a-z_][\w.]*\(.*\)/is.test(text)) {
    throw badValue(
      text,
      `looks like SQL. Write { sql: ${quote(text)} }, or { literal: ... } to store the text.`,
    );
  }
  return literal(value);
}

const setValue = z.union([
  z.null().transform((): SetValue => ({ kind: "null" })),
  scalar.transform((value, context) => attempt(context, () => plainValue(value))),
  mapping({
    sql: expression.optional().describe("A SQL expression. Needs a now() stamp beside it."),
    literal: scalar.optional().describe("Text to store as it is, though it looks like SQL."),
  }).transform(({ sql, literal: value }, context): SetValue => {
    if (sql !== undefined && value === undefined) return { kind: "sql", sql };
    if (value !== undefined && sql === undefined) return attempt(context, () => literal(value));
    return refuse(context, 'takes either sql or literal. Write JSON or an array as text, such as "{}".');
  }),
]);

export const setColumns = byColumn(setValue)
  .transform((values) => ({ kind: "set" as const, values }))
  .describe("Write to columns: a literal, null, now() or { sql }.");

export const copyRow = mapping({
  into: name.describe("The table to insert into."),
  columns: byColumn(expression)
    .optional()
    .describe("Each of its columns, and the SQL that fills it. By default, every column by its name."),
  onConflict: oneOf(["fail", "ignore"])
    .optional()
    .describe("What a conflict with a unique index does. Default: fail, or with columns, ignore."),
})
  .transform((written) => ({ kind: "copy" as const, ...written }))
  .describe("Insert a row elsewhere, committed with the next action.");
