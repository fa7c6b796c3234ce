import * as z from "zod";
import type { ActionKinds } from "../action.ts";
import { kindOf } from "../action.ts";
import type { Orphans, Policy } from "../types.ts";
import { badValue } from "../values/quantity.ts";
import { sweeperOf } from "./action.ts";
import type { Context } from "./fields.ts";
import { mapping, reading, refuse } from "./fields.ts";
import { bucketName, collectionName, keyPrefix, placeKeys } from "./store.ts";

const match = z.string().transform(
  reading((text) => {
    try {
      new RegExp(text, "u");
      return text;
    } catch (error) {
      throw badValue(text, `is not a regular expression: ${(error as Error).message.split(": ").at(-1)}.`);
    }
  }),
);

export const orphansSchemaOf = (kinds: ActionKinds) =>
  mapping({
    bucket: bucketName.optional(),
    prefix: keyPrefix.optional().describe("The folder to sweep, such as uploads/."),
    collections: collectionName
      .optional()
      .describe("In place of a bucket: what the ids of the collections start with."),
    match: match.optional().describe("A regular expression for the names that are ours to judge."),
    ...placeKeys,
  }).transform(({ collections, match, ...place }, context): Orphans => {
    const [misfit] = collections === undefined ? [] : Object.keys(place);
    if (misfit)
      return refuse(context, "does not go with collections, whose region is the file's rekognition.region.", [
        misfit,
      ]);
    if (collections === undefined && !place.bucket)
      return refuse(context, "needs bucket and prefix, or collections.");

    const prefix = collections ?? place.prefix ?? "";
    if (/^[\s/]*$/.test(prefix))
      return refuse(
        context,
        "needs a prefix, such as uploads/. A whole bucket may hold files that are not this database's.",
      );
    const action = sweeperOf(kinds, { ...place, prefix });
    return action
      ? { ...place, prefix, match, action }
      : refuse(context, "names a store that cannot be listed.");
  });

const TAKES = [
  "description",
  "owner",
  "orphans",
  "schedule",
  "expire",
  "enabled",
  "guard",
  "pace",
  "actions",
];

type Written = Partial<Pick<Policy, "orphans" | "expire" | "guard" | "pace">> & Pick<Policy, "actions">;

/** Such a policy has no rows, so most keys mean nothing in it. */
export function orphansPolicy<Given extends Written>(written: Given, context: Context): Omit<Policy, "name"> {
  const {
    expire = {},
    guard = { per: "table" },
    pace = {},
    actions: [action, ...others],
  } = written;
  const given = Object.entries(written).filter(([, value]) => value !== undefined);
  for (const [key] of given)
    if (!TAKES.includes(key)) refuse(context, "does not go with orphans, which has no rows.", [key]);

  if (Object.keys(expire).join() !== "after")
    refuse(context, "must be just { after }: how long a resource must have been unnamed, such as 7 days.", [
      "expire",
    ]);
  if (!action || others.length > 0 || kindOf(action).describe(action) !== "delete them" || action.if !== true)
    refuse(context, "must be just [delete] with orphans.", ["actions"]);
  if (guard && guard.per === "group") refuse(context, "is group, and orphans have none.", ["guard", "per"]);
  return {
    table: "",
    groupBy: [],
    keep: [],
    enabled: true,
    ...Object.fromEntries(given),
    expire,
    guard,
    pace,
    actions: [],
  };
}
