import type { Relation } from "../types.ts";
import { byColumn, type Context, name, refuse } from "./fields.ts";

export const relationKeys = {
  related: name.optional().describe("Another table, joined by the foreign key between the two."),
  join: byColumn(name)
    .optional()
    .describe("The related table's column to this table's, where there is no foreign key, or several."),
};

export interface WrittenRelation {
  related?: string;
  join?: Record<string, string>;
}

export function relationOf({ related, join }: WrittenRelation, context: Context): Relation | undefined {
  if (related !== undefined) return { table: related, ...(join && { join }) };
  if (join) refuse(context, "needs related beside it, to name the table.", ["join"]);
  return undefined;
}
