import * as z from "zod";
import { inWords } from "../../core/words.ts";
import { listOf, mapping, name, oneOf, refuse, sql } from "../../policy/schema/fields.ts";
import { relationKeys } from "../../policy/schema/relation.ts";
import type { Reference } from "../../policy/types.ts";
import { describeReference, namesIn } from "../../policy/values/fragment.ts";
import { defineAction } from "../kind.ts";

export interface ObjectsDetails {
  bucket: string;
  objects: { keys: Reference[] } | { under: Reference };
  prefix?: string;
  allVersions: boolean;
  /** Keys are taken as they stand, even those that look like a URL or a path. */
  literal?: boolean;
}

// These names end up in IAM policies, where *, ? and $ would widen what is granted.
const bucketName = z
  .string()
  .regex(/^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$/, "must be a bucket's bare name, such as my-uploads.");
const keyPrefix = z.string().regex(/^[^*?$]+$/, "must be the plain start of a key, without *, ? or $.");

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
  versions: oneOf(["all", "current"]).optional().describe("all, to leave nothing in a versioned bucket."),
  literal: z.boolean().optional().describe("true, where keys really start with a slash or look like URLs."),
  ...relationKeys,
})
  .transform(({ key, under, versions, ...rest }, context): ObjectsDetails => {
    const objects = key ? { keys: key } : under && { under };
    if (!objects || (key && under)) return refuse(context, "takes either key or under.");
    return { objects, allVersions: versions === "all", ...rest };
  })
  .describe("Delete objects from S3.");

export const deleteObjectsAction = defineAction({
  schema,
  takesRelated: true,
  describe({ objects, bucket, allVersions }) {
    const place =
      "keys" in objects
        ? `at ${inWords(objects.keys.map(describeReference), "and")}`
        : `under ${describeReference(objects.under)}`;
    return `delete ${allVersions ? "every version of " : ""}the objects in s3://${bucket} ${place}`;
  },
  traits: ({ objects, bucket, literal }) => ({
    role: "outside",
    names: ("keys" in objects ? objects.keys : [objects.under]).map((reference) => ({
      store: `s3 ${bucket}`,
      reference,
      container: { name: bucket },
      folders: "under" in objects,
      scheme: literal ? undefined : `s3://${bucket}/`,
    })),
  }),
  permissions({ bucket, prefix = "", objects, allVersions }) {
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
