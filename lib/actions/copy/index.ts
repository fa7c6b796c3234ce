import { byColumn, expression, mapping, name, oneOf } from "../../policy/schema/fields.ts";
import { defineAction } from "../kind.ts";

export interface CopyDetails {
  into: string;
  /** Absent where the whole row is copied. */
  columns?: Record<string, string>;
  onConflict?: "fail" | "ignore";
}

const schema = mapping({
  into: name.describe("The table to insert into."),
  columns: byColumn(expression)
    .optional()
    .describe("Each of its columns, and the SQL that fills it. By default, every column by its name."),
  onConflict: oneOf(["fail", "ignore"])
    .optional()
    .describe("What a conflict with a unique index does. Default: fail, and the row stays."),
})
  .transform((written): CopyDetails => written)
  .describe("Insert a row elsewhere, committed with the change that follows.");

export const copyAction = defineAction({
  schema,
  describe: ({ into }) => `copy them into ${into}`,
  traits: ({ into }) => ({ role: "accompany", into }),
  load: () => import("./step.ts"),
});
