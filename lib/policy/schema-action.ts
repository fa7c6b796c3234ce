import * as z from "zod";
import { copyRow, deleteRow, setColumns } from "./schema-database-actions.ts";
import { deleteCollection, deleteFaces, deleteObjects } from "./schema-external-actions.ts";
import { mapping, refuse } from "./schema-fields.ts";
import { relationKeys, relationOf } from "./schema-relation.ts";
import { switchSetting } from "./schema-settings.ts";
import { didYouMean, inWords, quote } from "./suggest.ts";
import type { Action } from "./types.ts";

const VERBS = {
  delete: deleteRow.optional(),
  set: setColumns.optional(),
  copy: copyRow.optional(),
  deleteCollection: deleteCollection.optional(),
  deleteFaces: deleteFaces.optional(),
  deleteObjects: deleteObjects.optional(),
};
const VERB_NAMES = Object.keys(VERBS);

const bareVerb = z
  .string()
  .meta({ enum: ["delete"] })
  .transform((verb, context): Action => {
    if (verb.trim().toLowerCase() === "delete") return { kind: "delete", with: [], if: true };
    if (VERB_NAMES.includes(verb)) return refuse(context, `needs its details, as in "${verb}: ...".`);
    return refuse(context, `${quote(verb)} is not an action.${didYouMean(verb, VERB_NAMES)}`);
  }) as z.ZodType<Action, string> as z.ZodType<Action, "delete">;

const verbWithDetails = mapping({
  ...VERBS,
  ...relationKeys,
  if: switchSetting.optional().describe("Do this action only while this is true."),
}).transform(({ if: condition = true, related, join, ...verbs }, context): Action => {
  const [verb, ...others] = Object.values(verbs);
  if (!verb) return refuse(context, `needs one of ${inWords(VERB_NAMES, "or")}.`);
  if (others.length > 0) {
    const names = inWords(Object.keys(verbs), "and");
    return refuse(context, `has ${names} in one item. Make each a list item of its own, in order.`);
  }

  const beside = relationOf({ related, join }, context);
  switch (verb.kind) {
    case "set":
      return { ...verb, if: condition, ...(beside && { related: beside }) };
    case "deleteFaces":
    case "deleteObjects": {
      const { related: _related, join: _join, ...details } = verb;
      const inside = relationOf(verb, context);
      if (inside && beside) return refuse(context, `is also given inside ${verb.kind}.`, ["related"]);
      const relation = inside ?? beside;
      return { ...details, if: condition, ...(relation && { related: relation }) };
    }
    default:
      if (beside) return refuse(context, `does not go with ${verb.kind}.`, ["related"]);
      return { ...verb, if: condition };
  }
});

export const action = z.union([bareVerb, verbWithDetails]);
