import * as z from "zod";
import type { Permission } from "../../policy/action.ts";
import { mapping, name, refuse } from "../../policy/schema/fields.ts";
import { relationKeys } from "../../policy/schema/relation.ts";
import { collectionName } from "../../policy/schema/store.ts";
import { isKnownLater } from "../../policy/schema/variable.ts";
import type { PolicyFile, Reference, ResourceName } from "../../policy/types.ts";
import { defineAction } from "../kind.ts";

export interface CollectionDetails {
  id: { column: string };
  prefix?: string;
}

export interface FacesDetails {
  collection: { name: string } | { column: string };
  face: { column: string };
  /** Confines the collections that a column may name. */
  prefix?: string;
}

const collectionPrefix = collectionName.optional().describe("Only collections whose id starts with this.");

const column = z.union([name.transform((column) => ({ column })), mapping({ column: name })]);

const collectionsIn = (reference: Reference): ResourceName => ({
  store: "rekognition collections",
  reference,
  inEitherTable: true,
  container: { name: "rekognition" },
});

const allow = (operation: string, collections: string, file: PolicyFile): Permission[] => [
  {
    service: "rekognition",
    operations: [operation],
    resource: `collection/${collections}`,
    region: file.rekognition.region,
  },
];

export const deleteCollectionAction = defineAction({
  schema: z
    .union([
      name.transform((column) => ({ id: { column } })),
      mapping({
        id: column.describe("The column that holds the collection's id."),
        prefix: collectionPrefix,
      }),
    ])
    .transform((written): CollectionDetails => written)
    .describe("Delete the Rekognition collection that a column names."),
  describe: ({ id }) => `delete the Rekognition collection in ${id.column}`,
  traits: ({ id }) => ({ role: "outside", names: [collectionsIn(id)] }),
  permissions: ({ prefix = "" }, file) => allow("DeleteCollection", `${prefix}*`, file),
  orphans: {
    details: ({ bucket, prefix }) => (bucket ? undefined : { id: { column: "" }, prefix }),
    // A listing cannot be confined to a prefix.
    permissions: ({ prefix }, file) => [
      ...allow("DescribeCollection", `${prefix}*`, file),
      { service: "rekognition", operations: ["ListCollections"], resource: "*" },
    ],
  },
  async load() {
    const { bindCollections, collectionsService } = await import("./steps.ts");
    return { bind: bindCollections, serviceOf: collectionsService };
  },
});

export const deleteFacesAction = defineAction({
  schema: mapping({
    collection: z
      .union([collectionName.transform((name) => ({ name })), mapping({ column: name })])
      .describe("A collection's id, or { column }."),
    face: column.describe("The column that holds the face's id."),
    prefix: collectionPrefix,
    ...relationKeys,
  })
    .transform((written, context): FacesDetails => {
      const { collection, prefix = "" } = written;
      if (
        "name" in collection &&
        !isKnownLater(collection.name + prefix) &&
        !collection.name.startsWith(prefix)
      ) {
        return refuse(context, "does not start with prefix.", ["collection"]);
      }
      return written;
    })
    .describe("Delete faces from a Rekognition collection."),
  takesRelated: true,
  describe: ({ face }) => `delete the Rekognition faces in ${face.column}`,
  traits: ({ collection, face }) => ({
    role: "outside",
    names: [
      { store: "rekognition faces", reference: face, container: collection },
      ...("column" in collection ? [collectionsIn(collection)] : []),
    ],
  }),
  permissions: ({ collection, prefix = "" }, file) =>
    allow("DeleteFaces", "name" in collection ? collection.name : `${prefix}*`, file),
  load: async () => ({ bind: (await import("./steps.ts")).bindFaces }),
});
