import * as z from "zod";
import { inWords } from "../../core/words.ts";
import { mapping, name, oneOf, refuse } from "../../policy/schema/fields.ts";
import { describeRelated } from "../../policy/values/fragment.ts";
import { defineAction } from "../kind.ts";

export interface DeleteDetails {
  with: string[];
  /** `with` says `all`, alone or beside the tables that it names. */
  withAll?: true;
  gradually?: true;
  partitions?: "drop";
}

const alongWith = z.union([name, z.array(name).readonly()]).transform((written): DeleteDetails => {
  const names = [written].flat();
  return { with: names.filter((each) => each !== "all"), ...(names.includes("all") && { withAll: true }) };
});

const schema = z
  .union([
    z.null().transform(() => undefined),
    z.boolean().transform((on, context) => {
      if (!on) refuse(context, 'cannot be false. Remove the action, or put "if: false" beside it.');
      return undefined;
    }),
    mapping({
      with: alongWith.optional().describe("Tables whose rows below this one are deleted too, or all."),
      gradually: z
        .boolean()
        .optional()
        .describe("Take a family that is too large for one batch apart in several."),
      partitions: oneOf(["drop"]).optional().describe("Drop a partition in which every row has expired."),
    }),
  ])
  .transform(
    (written): DeleteDetails => ({
      with: [],
      ...written?.with,
      ...(written?.gradually && { gradually: true }),
      ...(written?.partitions && { partitions: written.partitions }),
    }),
  )
  .describe("Delete the row, or with related, its related rows.");

export const deleteAction = defineAction({
  schema,
  bare: { with: [] },
  takesRelated: true,
  describe({ related, withAll, with: tables, gradually, partitions }) {
    const family = withAll
      ? ` with all that hangs on them${tables.length > 0 ? ` (in ${inWords(tables, "and")}, other owners' rows too)` : ""}`
      : tables.length > 0
        ? ` with their ${inWords(tables, "and")}`
        : "";
    return `delete ${related ? `their ${describeRelated(related)}` : "them"}${family}${gradually ? ", gradually" : ""}${partitions ? ", dropping whole partitions where it can" : ""}`;
  },
  traits: () => ({ role: "remove" }),
  load: () => import("./step.ts"),
});
