import * as z from "zod";
import type { Relation } from "../types.ts";
import { namesIn } from "../values/fragment.ts";
import type { Context } from "./fields.ts";
import { byColumn, expression, listOf, mapping, name, refuse } from "./fields.ts";

const join = z.union([
  byColumn(name),
  z
    .array(mapping({ theirs: expression, ours: expression }))
    .min(1, "is empty.")
    .readonly()
    .transform((pairs) => [...pairs]),
]);

const stop = z.union([
  name.transform((table): Relation => ({ table })),
  mapping({ related: name, join }).transform(({ related, join }): Relation => ({ table: related, join })),
]);

export const relationKeys = {
  related: name.optional().describe("Another table, joined by the foreign key between the two."),
  join: join
    .optional()
    .describe(
      "The related table's column to this table's, or a list of { theirs, ours } with SQL for each side.",
    ),
  through: listOf(stop).optional().describe("The tables on the way to the related one."),
};

export interface WrittenRelation extends Pick<Relation, "join" | "through" | "where"> {
  related?: string;
}

export function relationOf(
  { related, join, through, where }: WrittenRelation,
  context: Context,
): Relation | undefined {
  const rest = { ...(join && { join }), ...(through && { through }), ...(where && { where }) };
  if (related !== undefined) return { table: related, ...rest };
  for (const key of Object.keys(rest)) refuse(context, "needs related beside it, to name the table.", [key]);
  return undefined;
}

/** The names that a relation's own `join` reads on one side. */
export const joinedNames = ({ join = {} }: Pick<Relation, "join"> = {}, side: "theirs" | "ours"): string[] =>
  Array.isArray(join)
    ? join.flatMap((pair) => namesIn(pair[side]))
    : side === "theirs"
      ? Object.keys(join)
      : Object.values(join);
