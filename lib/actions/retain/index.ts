import { name } from "../../policy/schema/fields.ts";
import { describeRelated } from "../../policy/values/fragment.ts";
import { defineAction } from "../kind.ts";

export const retainAction = defineAction({
  schema: name
    .transform((reason) => ({ reason }))
    .describe("In an erasure, with related: why these rows stay."),
  takesRelated: true,
  describe: ({ reason, related }) => `retain their ${related && describeRelated(related)} (${reason})`,
  traits: ({ reason }) => ({ role: "retain", reason }),
});
