import * as z from "zod";
import { namesIn } from "./fragment.ts";
import { listOf, mapping, name, oneOf, refuse, sql } from "./schema-fields.ts";
import { relationKeys } from "./schema-relation.ts";
import type { Reference } from "./types.ts";

// These names end up in IAM policies, where *, ? and $ would widen what is granted.
const collectionName = z
  .string()
  .regex(/^[\w.-]{1,255}$/, 'must be made of letters, digits, "_", "." and "-", as a collection\'s id is.');
const bucketName = z
  .string()
  .regex(/^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$/, "must be a bucket's bare name, such as my-uploads.");
const keyPrefix = z.string().regex(/^[^*?$]+$/, "must be the plain start of a key, without *, ? or $.");

const collectionPrefix = collectionName.optional().describe("Only collections whose id starts with this.");

const column = z.union([name.transform((column) => ({ column })), mapping({ column: name })]);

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

export const deleteCollection = z
  .union([
    name.transform((column) => ({ id: { column } })),
    mapping({ id: column.describe("The column that holds the collection's id."), prefix: collectionPrefix }),
  ])
  .transform((written) => ({ kind: "deleteCollection" as const, ...written }))
  .describe("Delete the Rekognition collection that a column names.");

export const deleteFaces = mapping({
  collection: z
    .union([collectionName.transform((name) => ({ name })), mapping({ column: name })])
    .describe("A collection's id, or { column }."),
  face: column.describe("The column that holds the face's id."),
  prefix: collectionPrefix,
  ...relationKeys,
})
  .transform((written, context) => {
    if ("name" in written.collection && !written.collection.name.startsWith(written.prefix ?? "")) {
      return refuse(context, "does not start with prefix.", ["collection"]);
    }
    return { kind: "deleteFaces" as const, ...written };
  })
  .describe("Delete faces from a Rekognition collection.");

const folder = reference.refine(
  (under) => ("sql" in under ? namesIn(under.sql).length > 0 : !under.column.includes("/")),
  "is the same for every row, so one expired row would empty it. Give a column, or SQL that uses one.",
);

export const deleteObjects = mapping({
  bucket: bucketName,
  key: listOf(reference).optional().describe("The column, or { sql }, that gives an object's key."),
  under: folder.optional().describe("The column, or { sql }, that gives the row's own folder, ending in /."),
  prefix: keyPrefix.optional().describe("Only keys that start with this."),
  versions: oneOf(["all", "current"]).optional().describe("all, to leave nothing in a versioned bucket."),
  literal: z.boolean().optional().describe("true, where keys really start with a slash or look like URLs."),
  ...relationKeys,
})
  .transform(({ key, under, versions, ...rest }, context) => {
    const objects = key ? { keys: key } : under && { under };
    if (!objects || (key && under)) return refuse(context, "takes either key or under.");
    return { kind: "deleteObjects" as const, objects, allVersions: versions === "all", ...rest };
  })
  .describe("Delete objects from S3.");
