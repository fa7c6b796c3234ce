import {
  AwsError,
  arn,
  json,
  type Operation,
  type Request,
  refuseInJson,
  type Service,
  targetOf,
  unsupported,
} from "./service.ts";

const COLLECTION_ID = /^[\w.-]{1,255}$/;
const FACE_ID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
const MAX_FACES = 4096;

export class Rekognition implements Service {
  /** Each collection's face ids. */
  readonly collections = new Map<string, Set<string>>();
  /** Faces that belong to a user, which DeleteFaces leaves where they are. */
  readonly associated = new Set<string>();
  readonly refuse = refuseInJson;

  readonly #createdAt = new Map<string, Date>();

  createCollection(id: string, faceIds: Iterable<string> = [], at = new Date()): void {
    this.#createdAt.set(id, at);
    this.collections.set(id, new Set(faceIds));
  }

  read(request: Request): Operation {
    const name = targetOf(request);
    const input: { CollectionId: string; FaceIds?: string[] } = JSON.parse(request.body);
    const { CollectionId: id, FaceIds = [] } = input;
    return {
      name,
      input,
      needs: [
        {
          action: `rekognition:${name}`,
          resource: name === "ListCollections" ? "*" : arn("rekognition", `collection/${id}`),
        },
      ],
      perform: () => {
        if (name === "DeleteCollection") return json(this.#deleteCollection(id));
        if (name === "DeleteFaces") return json(this.#deleteFaces(id, FaceIds));
        if (name === "ListCollections") return json({ CollectionIds: [...this.collections.keys()] });
        if (name === "DescribeCollection")
          return json({
            FaceCount: this.#faces(id).size,
            CreationTimestamp: Number(this.#createdAt.get(id)) / 1000,
          });
        return unsupported(name);
      },
    };
  }

  #deleteCollection(id: string): object {
    this.#faces(id);
    this.collections.delete(id);
    return { StatusCode: 200 };
  }

  #deleteFaces(id: string, faceIds: string[]): object {
    if (faceIds.length === 0 || faceIds.length > MAX_FACES || !faceIds.every((face) => FACE_ID.test(face))) {
      throw new AwsError("InvalidParameterException", `FaceIds takes 1 to ${MAX_FACES} lower-case UUIDs.`);
    }
    const faces = this.#faces(id);
    const DeletedFaces = [];
    const UnsuccessfulFaceDeletions = [];
    for (const FaceId of new Set(faceIds)) {
      if (!faces.has(FaceId)) {
        UnsuccessfulFaceDeletions.push({ FaceId, Reasons: ["FACE_NOT_FOUND"] });
      } else if (this.associated.has(FaceId)) {
        UnsuccessfulFaceDeletions.push({
          FaceId,
          UserId: "user",
          Reasons: ["ASSOCIATED_TO_AN_EXISTING_USER"],
        });
      } else {
        faces.delete(FaceId);
        DeletedFaces.push(FaceId);
      }
    }
    return { DeletedFaces, UnsuccessfulFaceDeletions };
  }

  #faces(id: string): Set<string> {
    if (!COLLECTION_ID.test(id))
      throw new AwsError("InvalidParameterException", `Invalid collection id: ${id}`);
    const faces = this.collections.get(id);
    if (!faces) throw new AwsError("ResourceNotFoundException", `The collection id: ${id} does not exist`);
    return faces;
  }
}
