import * as z from "zod";
import { inWords } from "../../core/words.ts";
import { listOf, mapping, name, oneOf, refuse, sql } from "../../policy/schema/fields.ts";
import { relationKeys } from "../../policy/schema/relation.ts";
import { bucketName, keyPrefix, placeKeys, takesAllVersions } from "../../policy/schema/store.ts";
import { withVariables } from "../../policy/schema/variable.ts";
import type { Reference } from "../../policy/types.ts";
import { describeReference, namesIn } from "../../policy/values/fragment.ts";
import { endpointInUse, foreignEndpoint, type S3Place } from "../../sdk/place.ts";
import { defineAction } from "../kind.ts";

export interface ObjectsDetails extends S3Place {
  bucket: string;
  objects: { keys: Reference[] } | { under: Reference };
  prefix?: string;
  allVersions: boolean;
  /** `versions: current` is written. Otherwise an erasure deletes every version. */
  onlyCurrent?: true;
  /** Keys are taken as they stand, even those that look like a URL or a path. */
  literal?: boolean;
  /** What stored URLs begin with. Each ends in a slash. */
  url?: string[];
}

const url = withVariables(
  z
    .string()
    .regex(
      /^(https?:\/\/[^\s/?#]+|\/)[^\s?#]*$/,
      "must be the start of a URL, such as https://cdn.example.com/.",
    ),
).transform((start) => start.replace(/\/?$/, "/"));

const reference = z.union([
  name.transform((column): Reference => ({ column })),
  mapping({ column: name.optional(), sql: sql.optional() }).transform(
    ({ column, sql }, context): Reference => {
      if (column !== undefined && sql === undefined) return { column };
      if (sql !== undefined && column === undefined) return { sql };
      return refuse(context, "takes either column or sql.");
    },
  ),
]);

const folder = reference.refine(
  (under) => ("sql" in under ? namesIn(under.sql).length > 0 : !under.column.includes("/")),
  "is the same for every row, so one expired row would empty it. Give a column, or SQL that uses one.",
);

const schema = mapping({
  bucket: bucketName,
  key: listOf(reference).optional().describe("The column, or { sql }, that gives an object's key."),
  under: folder.optional().describe("The column, or { sql }, that gives the row's own folder, ending in /."),
  prefix: keyPrefix.optional().describe("Only keys that start with this."),
  versions: oneOf(["all", "current"])
    .optional()
    .describe("all, to leave nothing in a versioned bucket. That is the default in an erasure."),
  literal: z.boolean().optional().describe("true, where keys really start with a slash or look like URLs."),
  url: listOf(url).optional().describe("What stored URLs begin with. The rest is the key, percent-encoded."),
  ...placeKeys,
  ...relationKeys,
})
  .transform(({ key, under, versions, ...rest }, context): ObjectsDetails => {
    const objects = key ? { keys: key } : under && { under };
    if (!objects || (key && under)) return refuse(context, "takes either key or under.");
    return {
      objects,
      allVersions: versions === "all",
      ...(versions === "current" && { onlyCurrent: true }),
      ...rest,
    };
  })
  .describe("Delete objects from S3, or a store that speaks it.");

export const deleteObjectsAction = defineAction({
  schema,
  takesRelated: true,
  describe({ objects, bucket, allVersions, endpoint }) {
    const place =
      "keys" in objects
        ? `at ${inWords(objects.keys.map(describeReference), "and")}`
        : `under ${describeReference(objects.under)}`;
    return `delete ${allVersions ? "every version of " : ""}the objects in s3://${bucket}${endpoint ? ` (${endpoint})` : ""} ${place}`;
  },
  traits: ({ objects, bucket, literal, url, endpoint }) => ({
    role: "outside",
    names: ("keys" in objects ? objects.keys : [objects.under]).map((reference) => ({
      store: `s3 ${bucket} ${foreignEndpoint(endpointInUse({ endpoint })) ?? "amazon"}`,
      reference,
      container: { name: bucket },
      folders: "under" in objects,
      scheme: literal ? undefined : `s3://${bucket}/`,
      urls: url,
    })),
  }),
  orphans: {
    details: ({ bucket, ...place }) =>
      bucket
        ? { ...place, bucket, objects: { keys: [{ sql: "null" }] }, allVersions: false, literal: true }
        : undefined,
    permissions: ({ bucket = "", prefix, endpoint }) =>
      foreignEndpoint(endpoint)
        ? []
        : [
            {
              service: "s3",
              isGlobal: true,
              operations: ["ListBucket"],
              resource: bucket,
              like: { "s3:prefix": `${prefix}*` },
            },
          ],
  },

  permissions(action, _file, isErasing) {
    const { bucket, prefix = "", objects, endpoint } = action;
    const allVersions = takesAllVersions(action, isErasing);
    // A bucket of the same name at Amazon is another bucket.
    if (foreignEndpoint(endpoint)) return [];
    const s3 = { service: "s3", isGlobal: true };
    const deletes = {
      ...s3,
      operations: ["DeleteObject", ...(allVersions ? ["DeleteObjectVersion"] : [])],
      resource: `${bucket}/${prefix}*`,
    };
    const lists = {
      ...s3,
      operations: [allVersions ? "ListBucketVersions" : "ListBucket"],
      resource: bucket,
      like: prefix ? { "s3:prefix": `${prefix}*` } : undefined,
    };
    return allVersions || "under" in objects ? [deletes, lists] : [deletes];
  },
  load: () => import("./step.ts"),
});
