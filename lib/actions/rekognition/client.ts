import {
  DeleteCollectionCommand,
  DeleteFacesCommand,
  DescribeCollectionCommand,
  ListCollectionsCommand,
  RekognitionClient,
  ResourceNotFoundException,
  type UnsuccessfulFaceDeletion,
} from "@aws-sdk/client-rekognition";
import { RetentionError } from "../../core/errors.ts";
import type { Deletion, Listed } from "../../rule/resources/service.ts";
import { callAws, notAnAnswer } from "../../sdk/errors.ts";
import { deleteDeadline, TIMEOUTS } from "../../sdk/settings.ts";

const FACE_ID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

export interface Rekognition {
  deleteCollection(id: string): Promise<Deletion>;
  /** At most 4,096 faces. */
  deleteFaces(collection: string, faceIds: string[]): Promise<Deletion[]>;
  /** The ids of all the collections in the region. */
  listCollections(): Promise<string[]>;
  describeCollection(id: string): Promise<Listed | undefined>;
}

export function rekognition(region?: string): Rekognition {
  const client = new RekognitionClient({ region, maxAttempts: 1 });

  const reader = new RekognitionClient({ region, ...TIMEOUTS });

  return {
    async listCollections() {
      const ids: string[] = [];
      let NextToken: string | undefined;
      do {
        const command = new ListCollectionsCommand({ MaxResults: 4_096, NextToken });
        const page = await callAws("list the collections", () => reader.send(command));
        if (!page.CollectionIds) throw notAnAnswer("list the collections");
        ids.push(...page.CollectionIds);
        NextToken = page.NextToken;
      } while (NextToken);
      return ids;
    },

    async describeCollection(name) {
      const command = new DescribeCollectionCommand({ CollectionId: name });
      const found = await callAws(`describe collection ${JSON.stringify(name)}`, () =>
        reader.send(command).catch(unlessMissing),
      );
      const at = (found?.CreationTimestamp ?? new Date()).toISOString();
      return found && { name, bytes: 0, version: { tag: `${found.FaceCount} faces`, at } };
    },

    async deleteCollection(id) {
      const command = new DeleteCollectionCommand({ CollectionId: id });
      const doing = `delete collection ${JSON.stringify(id)}`;
      const answer = await callAws(doing, () => client.send(command, deleteDeadline()).catch(unlessMissing));
      if (answer && answer.StatusCode !== 200) throw notAnAnswer(doing);
      return answer ? "deleted" : "gone";
    },

    async deleteFaces(collection, faceIds) {
      // One malformed id would fail the whole request, and with it every other row of the batch.
      const wellFormed = [...new Set(faceIds)].filter((id) => FACE_ID.test(id));
      if (wellFormed.length === 0) return faceIds.map(malformed);

      const command = new DeleteFacesCommand({ CollectionId: collection, FaceIds: wellFormed });
      const doing = `delete faces from collection ${JSON.stringify(collection)}`;
      const answer = await callAws(doing, () => client.send(command, deleteDeadline()).catch(unlessMissing));
      if (answer && !answer.DeletedFaces && !answer.UnsuccessfulFaceDeletions) throw notAnAnswer(doing);
      const deleted = new Set(answer?.DeletedFaces);
      const refusals = new Map(answer?.UnsuccessfulFaceDeletions?.map((face) => [face.FaceId, face]));
      return faceIds.map((id) => {
        if (!FACE_ID.test(id)) return malformed();
        return deleted.has(id) ? "deleted" : notDeleted(refusals.get(id));
      });
    },
  };
}

function unlessMissing(error: unknown): undefined {
  if (!(error instanceof ResourceNotFoundException)) throw error;
}

const malformed = (): Deletion =>
  new RetentionError("permanent", "A face id is not a lower-case UUID.", "InvalidFaceId");

function notDeleted(refusal: UnsuccessfulFaceDeletion | undefined): Deletion {
  if (!refusal) return "gone";
  const reasons = refusal.Reasons ?? [];
  if (reasons.length === 1 && reasons[0] === "FACE_NOT_FOUND") return "gone";

  const code = reasons.find((reason) => reason !== "FACE_NOT_FOUND") ?? "UnsuccessfulFaceDeletion";
  const advice =
    code === "ASSOCIATED_TO_AN_EXISTING_USER"
      ? "it belongs to a Rekognition user. Disassociate it, or delete that user"
      : "Rekognition kept it";
  return new RetentionError(
    "permanent",
    `Could not delete face ${refusal.FaceId} (${code}): ${advice}.`,
    code,
  );
}
