import { isErasure } from "../../policy/action.ts";
import { takesAllVersions } from "../../policy/schema/store.ts";
import type { Action, PolicyFile } from "../../policy/types.ts";
import type { Bind } from "../../rule/binder.ts";
import { bindOutside } from "../../rule/resources/columns.ts";
import type { Service } from "../../rule/resources/service.ts";
import {
  type Clients,
  HEAVY_ROWS_PER_JOB,
  type Item,
  outsidePrefix,
  type Resource,
} from "../../rule/resources/service.ts";
import type { S3Place } from "../../sdk/place.ts";
import type { ObjectsDetails } from "./index.ts";

const MOST_OBJECTS = 1_000;

/** S3 allows a prefix 3,500 writes a second, and counts each deleted key as one. The application needs its share. */
export const KEYS_PER_SECOND = 3_000;

const clientIn = (clients: Clients, { endpoint, region }: S3Place) =>
  clients.get(`s3 ${endpoint} ${region}`, async () => (await import("./client.ts")).s3({ endpoint, region }));

export const bind: Bind<Action & ObjectsDetails> = (binder, action, earlier) =>
  bindOutside(binder, action, earlier, serviceOf(binder.file, action, isErasure(binder.policy)));

export function serviceOf(_file: PolicyFile, action: Action & ObjectsDetails, isErasing = false): Service {
  const { bucket, related } = action;
  const allVersions = takesAllVersions(action, isErasing);
  const folders = "under" in action.objects;
  async function list(clients: Clients, { container, name }: Resource): Promise<Item[]> {
    const wanted = keyOf(action, name);
    if (!folders && !allVersions) return [{ key: wanted }];
    const listed = await (await clientIn(clients, action)).listObjects(container, wanted, allVersions);
    return folders ? listed : listed.filter(({ key }) => key === wanted);
  }
  return {
    noun: folders ? "folders" : "objects",
    itemsPerCall: MOST_OBJECTS,
    quota: { name: `s3 ${action.bucket}`, perSecond: KEYS_PER_SECOND, countsItems: true },
    malformed: ["MalformedXML", "KeyTooLongError"],
    rowsPerJob: folders ? 1 : related || allVersions ? HEAVY_ROWS_PER_JOB : MOST_OBJECTS,
    keyOf: (name) => keyOf(action, name),
    objection({ name }) {
      const key = keyOf(action, name);
      if (key === "") return "its URL names no key, or is not percent-encoded UTF-8";
      return folders ? objectionToFolder(action, key) : objectionToKey(action, key, "object");
    },
    list,
    remove: async (clients, container, items) =>
      (await clientIn(clients, action)).deleteObjects(container, items),
    inventory: {
      async *list(clients, prefix, after) {
        yield* (await clientIn(clients, action)).pages(bucket, prefix, after);
      },
      // A listing of one key needs no right to read the object.
      async look(clients, name) {
        for await (const [first] of (await clientIn(clients, action)).pages(bucket, name, undefined, 1))
          if (first) return first.name === name ? first : undefined;
        return undefined;
      },
    },
  };
}

/** The name itself, unless it begins with a `url`. Empty where that URL gives no key. */
function keyOf({ url = [] }: ObjectsDetails, name: string): string {
  const start = Math.max(0, ...url.filter((each) => name.startsWith(each)).map(({ length }) => length));
  if (start === 0) return name;
  try {
    const key = decodeURIComponent(name.slice(start).replace(/[?#].*/s, ""));
    return key.includes("\0") ? "" : key;
  } catch (error) {
    if (error instanceof URIError) return "";
    throw error;
  }
}

/** S3 answers "deleted" for any key that it does not have, so the row would go and its object stay. */
function objectionToKey(
  { bucket, prefix, literal }: ObjectsDetails,
  name: string,
  what: string,
): string | undefined {
  const advice =
    "Say in url what such values begin with, give the key by { sql }, or say literal: true if keys really look like that";
  if (!literal && name.startsWith("/")) return `its key starts with a slash. ${advice}`;
  if (!literal && /^([a-z][a-z\d+.-]*:\/\/|data:)/i.test(name)) {
    return `it names a URL, and not a key or something in s3://${bucket}/. ${advice}`;
  }
  return outsidePrefix(what, name, prefix);
}

function objectionToFolder(action: ObjectsDetails, name: string): string | undefined {
  if (/^\/*$/.test(name) || name === action.prefix) return "its folder is the whole bucket or prefix";
  const isOpen = !name.endsWith("/");
  return (
    objectionToKey(action, name, "folder") ??
    (isOpen ? 'its folder does not end in "/", so it would match its neighbours too' : undefined)
  );
}
