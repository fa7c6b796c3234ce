import * as z from "zod";
import { inWords } from "../../core/words.ts";
import { listOf, mapping, name, refuse } from "../../policy/schema/fields.ts";
import { defineAction } from "../kind.ts";

export interface DeleteDetails {
  with: string[];
}

const schema = z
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
  .transform((written): DeleteDetails => ({ with: written?.with ?? [] }))
  .describe("Delete the row.");

export const deleteAction = defineAction({
  schema,
  bare: { with: [] },
  describe: (action) =>
    `delete them${action.with.length > 0 ? ` with their ${inWords(action.with, "and")}` : ""}`,
  traits: () => ({ role: "remove" }),
  load: () => import("./step.ts"),
});
