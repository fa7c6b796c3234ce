import { isDeepStrictEqual } from "node:util";
import { inWords } from "../../core/words.ts";
import { traitsOf } from "../../policy/action.ts";
import { byColumn, expression, mapping, name, refuse } from "../../policy/schema/fields.ts";
import type { Action } from "../../policy/types.ts";

import type { DeleteDetails } from "../delete/index.ts";
import { defineAction } from "../kind.ts";

export interface RollupDetails {
  into: string;
  by: Record<string, string>;
  count?: string;
  sum?: Record<string, string>;
  min?: Record<string, string>;
  max?: Record<string, string>;
}

const totals = (what: string) =>
  byColumn(expression)
    .optional()
    .describe(`Each column that holds ${what}, and the SQL for one row's value.`);

const schema = mapping({
  into: name.describe("The table of totals."),
  by: byColumn(expression).describe("Each column of its unique index, and the SQL that fills it."),
  count: name.optional().describe("The column that holds the number of rows."),
  sum: totals("a sum"),
  min: totals("the least value"),
  max: totals("the greatest value"),
})
  .transform(
    (written, context): RollupDetails =>
      Object.keys(written).length > 2 ? written : refuse(context, "needs count, sum, min or max."),
  )
  .describe("Add the rows that a later delete takes to the totals in another table.");

export const rollupAction = defineAction({
  schema,
  describe: ({ into, by }) => `add them to the totals in ${into} by ${inWords(Object.keys(by), "and")}`,
  traits: ({ into }) => ({ role: "accompany", into }),
  fault(action, { actions, undo, table }) {
    if (undo) return "is a rollup, which does not go with undo: a restored row would be counted twice.";
    const later = actions.slice(actions.indexOf(action) + 1);
    const deletion = later.find(
      (each): each is Action & DeleteDetails => traitsOf(each).role === "remove" && !each.related,
    );
    if (!deletion) return "is a rollup with no delete after it, so its rows would be counted on every run.";
    if (deletion.if !== true && later.length > 1 && !isDeepStrictEqual(deletion.if, action.if))
      return "is a rollup whose delete can be switched off alone. Give both the same if.";
    return deletion.with.includes(table)
      ? `is a rollup, and would not count the rows that go by with: [${table}].`
      : undefined;
  },
  load: () => import("./step.ts"),
});
