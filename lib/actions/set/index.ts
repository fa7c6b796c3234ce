import * as z from "zod";
import { inWords, quote } from "../../core/words.ts";
import { attempt, byColumn, expression, mapping, name, refuse, scalar } from "../../policy/schema/fields.ts";
import { badValue } from "../../policy/values/quantity.ts";

import { defineAction } from "../kind.ts";

export type SetValue =
  /** `text` is what PostgreSQL reads as the column's type. */
  | { kind: "literal"; text: string }
  | { kind: "null" }
  | { kind: "now" }
  | { kind: "sql"; sql: string }
  /** The array, less the policy row's value of this column. */
  | { kind: "without"; column: string };

export interface SetDetails {
  values: Record<string, SetValue>;
}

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
    sql: expression.optional().describe("A SQL expression."),
    without: name
      .optional()
      .describe("With related: the policy row's column whose value is taken out of this array."),
    literal: scalar.optional().describe("Text to store as it is, though it looks like SQL."),
  }).transform(({ sql, literal: value, without }, context): SetValue => {
    if ([sql, value, without].filter((each) => each !== undefined).length === 1) {
      if (sql !== undefined) return { kind: "sql", sql };
      if (without !== undefined) return { kind: "without", column: without };
      if (value !== undefined) return attempt(context, () => literal(value));
    }
    return refuse(
      context,
      'takes one of sql, literal and without. Write JSON or an array as text, such as "{}".',
    );
  }),
]);

export const setAction = defineAction({
  schema: byColumn(setValue)
    .transform((values): SetDetails => ({ values }))
    .describe("Write to columns: a literal, null, now() or { sql }."),
  takesRelated: true,
  describe({ values }) {
    const clears = Object.values(values).every(({ kind }) => kind === "null");
    return `${clears ? "clear" : "set"} ${inWords(Object.keys(values), "and")}`;
  },
  traits: ({ values }) => ({
    role: "write",
    writes: Object.fromEntries(Object.entries(values).map(([column, { kind }]) => [column, kind])),
  }),
  load: () => import("./step.ts"),
});
