import type { Resource } from "../postgres/references.ts";
import type { ExternalStep } from "../postgres/rule.ts";
import type { Deletion, Resources, StoredObject } from "./ports.ts";

/** What a call deletes: a collection's or a face's id, or an object's key and version. */
export type Item = StoredObject;

/** How one kind of external action meets its API. */
export interface Service {
  itemsPerCall: number;
  rowsPerJob: number;
  /** Calls to it take turns. */
  isRationed: boolean;
  /** Why the resource must not be touched, if it must not. */
  objection(resource: Resource): string | undefined;
  /** The items that make up a resource. */
  itemsOf(resources: Resources, resource: Resource): Promise<Item[]>;
  call(resources: Resources, container: string, items: Item[]): Promise<Deletion[]>;
}

/** Of rows that each stand for many related rows, or for a listing. */
const HEAVY_ROWS_PER_JOB = 100;

const itself = async (_: Resources, { name }: Resource): Promise<Item[]> => [{ key: name }];

const outside = (what: string, name: string, prefix = ""): string | undefined =>
  name.startsWith(prefix) ? undefined : `its ${what} is outside the prefix "${prefix}"`;

/** S3 answers "deleted" for any key that it does not have, so the row would go and its object stay. */
function notAKey(name: string, bucket: string): string | undefined {
  if (name.startsWith("/")) return "its key starts with a slash";
  const isUrl = /^([a-z][a-z\d+.-]*:\/\/|data:)/i.test(name);
  return isUrl ? `it names a URL, and not a key or something in s3://${bucket}/` : undefined;
}

export function serviceOf({ action, join, folders }: ExternalStep): Service {
  switch (action.kind) {
    case "deleteCollection":
      return {
        itemsPerCall: 1,
        rowsPerJob: 1,
        isRationed: true,
        objection: ({ name }) => outside("collection", name, action.prefix),
        itemsOf: itself,
        call: (resources, _, items) => Promise.all(items.map(({ key }) => resources.deleteCollection(key))),
      };
    case "deleteFaces":
      return {
        itemsPerCall: 4_096,
        rowsPerJob: join ? HEAVY_ROWS_PER_JOB : 4_096,
        isRationed: true,
        objection: ({ container }) => outside("collection", container, action.prefix),
        itemsOf: itself,
        call: (resources, collection, items) =>
          resources.deleteFaces(
            collection,
            items.map(({ key }) => key),
          ),
      };
    case "deleteObjects":
      return {
        itemsPerCall: 1_000,
        rowsPerJob: folders ? 1 : join || action.allVersions ? HEAVY_ROWS_PER_JOB : 1_000,
        isRationed: false,
        objection({ name }) {
          const isBucket = folders && (/^\/*$/.test(name) || name === action.prefix);
          if (isBucket) return "its folder is the whole bucket or prefix";
          const mistake = action.literal ? undefined : notAKey(name, action.bucket);
          if (mistake)
            return `${mistake}. Give the key by { sql }, or say literal: true if keys really look like that`;
          if (!folders) return outside("object", name, action.prefix);
          if (!name.endsWith("/"))
            return 'its folder does not end in "/", so it would match its neighbours too';
          return outside("folder", name, action.prefix);
        },
        async itemsOf(resources, { container, name }) {
          if (!folders && !action.allVersions) return [{ key: name }];
          const listed = await resources.listObjects(container, name, action.allVersions);
          return folders ? listed : listed.filter(({ key }) => key === name);
        },
        call: (resources, bucket, items) => resources.deleteObjects(bucket, items),
      };
  }
}
