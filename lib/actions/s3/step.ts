import type { Action } from "../../policy/types.ts";
import { bindOutside } from "../../postgres/resources/columns.ts";
import {
  type Clients,
  HEAVY_ROWS_PER_JOB,
  type Item,
  outsidePrefix,
  type Resource,
} from "../../postgres/resources/service.ts";
import type { Bind } from "../kind.ts";
import type { ObjectsDetails } from "./index.ts";

const MOST_OBJECTS = 1_000;

const clientIn = (clients: Clients) => clients.get("s3", async () => (await import("./client.ts")).s3());

export const bind: Bind<Action & ObjectsDetails> = (binder, action, earlier) => {
  const { allVersions, related } = action;
  const folders = "under" in action.objects;
  async function list(clients: Clients, { container, name }: Resource): Promise<Item[]> {
    const listed = await (await clientIn(clients)).listObjects(container, name, allVersions);
    return folders ? listed : listed.filter(({ key }) => key === name);
  }
  return bindOutside(binder, action, earlier, {
    noun: folders ? "folders" : "objects",
    itemsPerCall: MOST_OBJECTS,
    rowsPerJob: folders ? 1 : related || allVersions ? HEAVY_ROWS_PER_JOB : MOST_OBJECTS,
    objection: ({ name }) =>
      folders ? objectionToFolder(action, name) : objectionToKey(action, name, "object"),
    list: folders || allVersions ? list : undefined,
    remove: async (clients, bucket, items) => (await clientIn(clients)).deleteObjects(bucket, items),
  });
};

/** S3 answers "deleted" for any key that it does not have, so the row would go and its object stay. */
function objectionToKey(
  { bucket, prefix, literal }: ObjectsDetails,
  name: string,
  what: string,
): string | undefined {
  const advice = "Give the key by { sql }, or say literal: true if keys really look like that";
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
