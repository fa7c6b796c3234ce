import type { Action, PolicyFile } from "../../policy/types.ts";
import type { Bind } from "../../rule/binder.ts";
import { bindOutside } from "../../rule/resources/columns.ts";
import {
  type Clients,
  HEAVY_ROWS_PER_JOB,
  outsidePrefix,
  type Service,
} from "../../rule/resources/service.ts";
import type { CollectionDetails, FacesDetails } from "./index.ts";

const MOST_FACES = 4_096;

const clientIn = (clients: Clients, file: PolicyFile) =>
  clients.get("rekognition", async () => (await import("./client.ts")).rekognition(file.rekognition.region));

const common = (file: PolicyFile): Pick<Service, "quota" | "tellsMissing" | "malformed"> => ({
  quota: { name: "rekognition", perSecond: file.rekognition.callsPerSecond },
  tellsMissing: true,
  malformed: ["InvalidParameterException", "ValidationException"],
});

export const bindCollections: Bind<Action & CollectionDetails> = (binder, action, earlier) =>
  bindOutside(binder, action, earlier, collectionsService(binder.file, action));

export const collectionsService = (file: PolicyFile, action: CollectionDetails): Service => ({
  ...common(file),
  noun: "collections",
  itemsPerCall: 1,
  rowsPerJob: 1,
  objection: ({ name }) => outsidePrefix("collection", name, action.prefix),
  async remove(clients, _, items) {
    const client = await clientIn(clients, file);
    return Promise.all(items.map(({ key }) => client.deleteCollection(key)));
  },
  inventory: {
    // The service lists a whole region, in no order.
    async *list(clients, prefix, after = "") {
      const ids = await (await clientIn(clients, file)).listCollections();
      yield [...new Set(ids)]
        .filter((id) => id.startsWith(prefix) && id > after)
        .sort()
        .map((name) => ({ name, bytes: 0 }));
    },
    look: async (clients, name) => (await clientIn(clients, file)).describeCollection(name),
  },
});

export const bindFaces: Bind<Action & FacesDetails> = (binder, action, earlier) =>
  bindOutside(binder, action, earlier, {
    ...common(binder.file),
    noun: "faces",
    itemsPerCall: MOST_FACES,
    rowsPerJob: action.related ? HEAVY_ROWS_PER_JOB : MOST_FACES,
    objection: ({ container }) => outsidePrefix("collection", container, action.prefix),
    remove: async (clients, collection, items) =>
      (await clientIn(clients, binder.file)).deleteFaces(
        collection,
        items.map(({ key }) => key),
      ),
  });
