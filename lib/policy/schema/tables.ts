import * as z from "zod";
import { traitsOf } from "../action.ts";
import type { Action, TableFacts } from "../types.ts";
import { byColumn, expression, listOf, mapping, name, refuse } from "./fields.ts";
import { keep } from "./keep.ts";
import { fixedSwitch } from "./settings.ts";

const belongsTo = mapping({
  table: name.describe("The table that its rows belong to."),
  join: byColumn(name).describe("This table's column to that table's."),
  where: expression.optional().describe("Only for these rows, such as owner_type = 'Post'."),
});

const factsSchemaOf = <Input>(action: z.ZodType<Action, Input>) =>
  mapping({
    exempt: name.optional().describe("Why the table needs no policy, for coverage to show."),
    resources: listOf(action)
      .optional()
      .describe("Outside actions for every row of this table that any policy deletes."),
    belongsTo: listOf(belongsTo).optional().describe("Links that have no foreign key."),
    keep: listOf(keep).optional().describe("Rules that bind every policy."),
    unrelated: listOf(name).optional().describe("Columns that look like a link and are none."),
    derived: fixedSwitch
      .optional()
      .describe("Triggers maintain this table, and it holds nothing to restore or erase."),
  }).transform(
    (
      { resources = [], belongsTo = [], keep = [], unrelated = [], derived = false },
      context,
    ): Omit<TableFacts, "name"> => {
      for (const [index, each] of resources.entries()) {
        const fault = resourceFault(each);
        if (fault) refuse(context, fault, ["resources", index]);
      }
      for (const [index, { kind }] of keep.entries()) {
        if (kind === "newest")
          refuse(context, "needs a policy's age and groups. Put it in the policy.", [
            "keep",
            index,
            "newest",
          ]);
      }
      return { resources, belongsTo, keep, unrelated, derived };
    },
  );

function resourceFault(each: Action): string | undefined {
  if (traitsOf(each).role !== "outside")
    return `is ${each.kind}, and only an action outside the database fits here.`;
  if (each.related) return 'takes no related. Put it under that table, in "tables".';
  return each.if === true ? undefined : "takes no if: a row goes only when its resources have.";
}

export const tablesSchemaOf = <Input>(action: z.ZodType<Action, Input>) =>
  z
    .record(z.string(), factsSchemaOf(action))
    .transform((written): TableFacts[] => Object.entries(written).map(([name, rest]) => ({ name, ...rest })));
