import type { Keep } from "../types.ts";
import { expression, mapping, name, refuse } from "./fields.ts";
import { relationKeys, relationOf } from "./relation.ts";
import { countSetting } from "./settings.ts";

export const keep = mapping({
  where: expression.optional().describe("Keep the row while this is true. With related, tests that table."),
  ...relationKeys,
  reason: name.optional().describe("Why, for plan and run to show."),
  newest: countSetting.optional().describe("Always keep this many newest rows of each group."),
}).transform(({ where, newest, reason, ...written }, context): Keep => {
  const why = reason === undefined ? {} : { reason };
  const related = relationOf(written, context);
  if (newest !== undefined) {
    if (where === undefined && !related) return { kind: "newest", count: newest, ...why };
    return refuse(context, "takes no where or related. Make each rule a list item of its own.", ["newest"]);
  }
  if (related) return { kind: "related", related, ...(where && { where }), ...why };
  return where ? { kind: "where", where, ...why } : refuse(context, "needs where, related or newest.");
});
