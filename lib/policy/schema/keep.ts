import * as z from "zod";
import type { Keep } from "../types.ts";
import { expression, listOf, mapping, name, oneOf, refuse } from "./fields.ts";
import { relationKeys, relationOf } from "./relation.ts";
import { fixedSwitch, newestSetting } from "./settings.ts";

const referenced = z.union([
  z.literal(true).transform((): string[] => []),
  mapping({ except: listOf(name).optional().describe("Tables whose references do not count.") }).transform(
    ({ except = [] }) => except,
  ),
]);

const bare = oneOf(["referenced"]).transform((): Keep => ({ kind: "referenced", except: [] }));

const detailed = mapping({
  where: expression.optional().describe("Keep the row while this is true. With related, tests that table."),
  ...relationKeys,
  reason: name.optional().describe("Why, for plan and run to show."),
  newest: newestSetting.optional().describe("Always keep this many newest rows of each group."),
  referenced: referenced.optional().describe("Keep the row while any other refers to it."),
  family: fixedSwitch.optional().describe("Under tables: also keep every row that refers to a kept one."),
}).transform(({ where, newest, referenced, reason, family, ...written }, context): Keep => {
  const notes = { ...(reason !== undefined && { reason }), ...(family && { family }) };
  const related = relationOf(written, context);
  const alone = (key: string, ...others: unknown[]): boolean =>
    others.every((each) => each === undefined) ||
    refuse(context, "takes no other rule beside it. Make each a list item of its own.", [key]);

  if (newest !== undefined && alone("newest", where, related, referenced))
    return { kind: "newest", count: newest, ...notes };
  if (referenced && alone("referenced", where, related))
    return { kind: "referenced", except: referenced, ...notes };
  if (related) return { kind: "related", related, ...(where && { where }), ...notes };
  return where
    ? { kind: "where", where, ...notes }
    : refuse(context, "needs where, related, referenced or newest.");
});

export const keep = z.union([bare, detailed]);
