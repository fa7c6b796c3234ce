import { createHash } from "node:crypto";
import { XMLBuilder, XMLParser } from "fast-xml-parser";
import {
  AwsError,
  type Operation,
  type Permission,
  type Reply,
  type Request,
  type Service,
  unsupported,
} from "./service.ts";

const MAX_KEYS = 1000;
const CHECKSUM = "x-amz-checksum-sha256";
const NOT_XML_1_0 = /[^\t\n\r -\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/u;

export interface Version {
  key: string;
  /** `"null"` in a bucket without versions. */
  versionId: string;
  deleteMarker: boolean;
}

/** What a listing tells of an object. */
export interface Facts {
  LastModified: string;
  ETag: string;
  Size: number;
}

interface Identifier {
  Key: string;
  VersionId?: string;
}

export class Bucket {
  /** Keys that cannot be deleted, with the error code for each. DeleteObjects reports them inside a 200. */
  readonly errors = new Map<string, string>();
  /** What PutObject last stored under each key. */
  readonly contents = new Map<string, Buffer>();
  readonly facts = new Map<string, Facts>();
  /** When the objects that are put from now on were written. Default: now. */
  clock?: Date;
  /** `keys`, until an object comes or goes. */
  #sorted?: string[];
  /** Each key's versions, newest first. */
  readonly #objects = new Map<string, Version[]>();
  readonly #versioned: boolean;
  #writes = 0;

  constructor(versioned: boolean) {
    this.#versioned = versioned;
  }

  put(...keys: string[]): void {
    for (const key of keys) this.#write(key, false);
  }

  delete(key: string, versionId = this.#versioned ? undefined : "null"): void {
    if (versionId === undefined) {
      this.#write(key, true);
    } else {
      const others = (this.#objects.get(key) ?? []).filter((version) => version.versionId !== versionId);
      this.#objects.set(key, others);
      this.#sorted = undefined;
    }
  }

  /** The keys that a GET would find, in order. */
  keys(): string[] {
    this.#sorted ??= [...this.#objects]
      .flatMap(([key, [latest]]) => (latest && !latest.deleteMarker ? key : []))
      .sort();
    return this.#sorted;
  }

  /** Every version and delete marker: by key, then newest first. */
  versions(): Version[] {
    return [...this.#objects.keys()].sort().flatMap((key) => this.#objects.get(key) ?? []);
  }

  #write(key: string, deleteMarker: boolean): void {
    // Ids that sort by age let a listing resume after a version that has been deleted since.
    const versionId = this.#versioned ? `v${`${++this.#writes}`.padStart(9, "0")}` : "null";
    const older = this.#versioned ? (this.#objects.get(key) ?? []) : [];
    this.#objects.set(key, [{ key, versionId, deleteMarker }, ...older]);
    this.facts.set(key, {
      LastModified: (this.clock ?? new Date()).toISOString(),
      ETag: `"${++this.#writes}"`,
      Size: 1024,
    });
    this.#sorted = undefined;
  }
}

export class S3 implements Service {
  readonly buckets = new Map<string, Bucket>();
  /** Lower it to see a listing go over several pages. */
  pageSize = MAX_KEYS;
  /** Switch it off for a store that ignores `x-amz-checksum-sha256`. */
  knowsChecksums = true;
  /** Set it to alter uploads on their way. */
  damage?: (bytes: Buffer) => Buffer;

  createBucket(name: string, { versioned = false } = {}): Bucket {
    const bucket = new Bucket(versioned);
    this.buckets.set(name, bucket);
    return bucket;
  }

  refuse({ name, message, status }: AwsError): Reply {
    return xml({ Error: { Code: name, Message: message } }, status);
  }

  read(request: Request): Operation {
    const { method, url, path, body } = request;
    const [, name = "", ...segments] = path.split("/").map(decodeURIComponent);
    const query = Object.fromEntries(url.searchParams);
    const listing = (operation: string, action: string, list: (bucket: Bucket) => Reply): Operation => ({
      name: operation,
      input: { Bucket: name, ...query },
      needs: [{ action, resource: `arn:aws:s3:::${name}`, context: { "s3:prefix": query.prefix ?? "" } }],
      perform: () => list(this.#bucket(name)),
    });

    if (method === "POST" && "delete" in query) return this.#deletion(name, body);
    if (method === "PUT" && segments.length > 0) return this.#upload(name, segments.join("/"), request);
    if (method === "DELETE" && segments.length > 0) {
      return this.#singleDeletion(name, { Key: segments.join("/"), VersionId: query.versionId });
    }
    if (method === "GET" && "versions" in query) {
      return listing("ListObjectVersions", "s3:ListBucketVersions", (b) =>
        listVersions(b, query, this.pageSize),
      );
    }
    if (method === "GET" && query["list-type"] === "2") {
      return listing("ListObjectsV2", "s3:ListBucket", (b) => listKeys(b, query, this.pageSize));
    }
    return unsupported(`${method} ${url.pathname}`);
  }

  #upload(name: string, Key: string, { headers, bytes: sent }: Request): Operation {
    return {
      name: "PutObject",
      input: { Bucket: name, Key },
      needs: [{ action: "s3:PutObject", resource: `arn:aws:s3:::${name}/${Key}` }],
      perform: () => {
        const bucket = this.#bucket(name);
        const bytes = this.damage?.(sent) ?? sent;
        const claimed = this.knowsChecksums ? headers[CHECKSUM]?.toString() : undefined;
        if (claimed && claimed !== createHash("sha256").update(bytes).digest("base64"))
          throw new AwsError("BadDigest");
        bucket.put(Key);
        bucket.contents.set(Key, bytes);
        const etag = `"${createHash("md5").update(bytes).digest("hex")}"`;
        return { status: 200, headers: { etag, ...(claimed && { [CHECKSUM]: claimed }) }, body: "" };
      },
    };
  }

  #deletion(name: string, body: string): Operation {
    const characters = body.replace(/&#(x?\w+);/g, (_, code) => String.fromCodePoint(Number(`0${code}`)));
    if (NOT_XML_1_0.test(characters)) throw new AwsError("MalformedXML");
    const objects: Identifier[] = parser.parse(body).Delete.Object ?? [];
    return {
      name: "DeleteObjects",
      input: { Bucket: name, Objects: objects },
      needs: objects.map((object) => permissionToDelete(name, object)),
      perform: () => deleteObjects(this.#bucket(name), objects, body.includes("<Quiet>true</Quiet>")),
    };
  }

  #singleDeletion(name: string, object: Identifier): Operation {
    return {
      name: "DeleteObject",
      input: { Bucket: name, ...object },
      needs: [permissionToDelete(name, object)],
      perform: () => {
        const bucket = this.#bucket(name);
        const code = bucket.errors.get(object.Key);
        if (code) throw new AwsError(code);
        bucket.delete(object.Key, object.VersionId);
        return { status: 204, body: "" };
      },
    };
  }

  #bucket(name: string): Bucket {
    const bucket = this.buckets.get(name);
    if (!bucket) throw new AwsError("NoSuchBucket", "The specified bucket does not exist");
    return bucket;
  }
}

const permissionToDelete = (bucket: string, { Key, VersionId }: Identifier): Permission => ({
  action: VersionId ? "s3:DeleteObjectVersion" : "s3:DeleteObject",
  resource: `arn:aws:s3:::${bucket}/${Key}`,
});

type Query = Record<string, string | undefined>;

/** Unless it is encoded, a carriage return goes out bare, and the client's parser reads a line feed. */
const listed = (key: string, query: Query): string =>
  query["encoding-type"] === "url"
    ? encodeURIComponent(key).replaceAll("%20", "+").replaceAll("%2F", "/")
    : key;

function listKeys(bucket: Bucket, query: Query, pageSize: number): Reply {
  const { prefix = "", "continuation-token": token = "" } = query;
  const after = Buffer.from(token, "base64url").toString() || (query["start-after"] ?? "");
  const [keys, most] = [bucket.keys(), Math.min(pageSize, Number(query["max-keys"] ?? pageSize))];
  let first = 0;
  for (let end = keys.length; first < end; ) {
    const middle = (first + end) >> 1;
    const key = keys[middle] ?? "";
    [first, end] = key >= prefix && key > after ? [first, middle] : [middle + 1, end];
  }
  const rest = keys.slice(first, first + most + 1).filter((key) => key.startsWith(prefix));
  const page = rest.slice(0, most);
  const last = rest.length > most ? page.at(-1) : undefined;
  return xml({
    ListBucketResult: {
      IsTruncated: last !== undefined,
      NextContinuationToken: last && Buffer.from(last).toString("base64url"),
      EncodingType: query["encoding-type"],
      Contents: page.map((key) => ({ Key: listed(key, query), ...bucket.facts.get(key) })),
    },
  });
}

function listVersions(bucket: Bucket, query: Query, pageSize: number): Reply {
  const { prefix = "", "key-marker": afterKey = "", "version-id-marker": afterVersion = "" } = query;
  const rest = bucket
    .versions()
    .filter(({ key }) => key.startsWith(prefix))
    .filter(({ key, versionId }) => key > afterKey || (key === afterKey && versionId < afterVersion));
  const page = rest.slice(0, pageSize);
  const last = rest.length > pageSize ? page.at(-1) : undefined;
  const entries = (markers: boolean) =>
    page
      .filter((v) => v.deleteMarker === markers)
      .map((v) => ({ Key: listed(v.key, query), VersionId: v.versionId }));
  return xml({
    ListVersionsResult: {
      IsTruncated: last !== undefined,
      EncodingType: query["encoding-type"],
      NextKeyMarker: last && listed(last.key, query),
      NextVersionIdMarker: last?.versionId,
      Version: entries(false),
      DeleteMarker: entries(true),
    },
  });
}

function deleteObjects(bucket: Bucket, objects: Identifier[], quiet: boolean): Reply {
  if (objects.length === 0 || objects.length > MAX_KEYS) throw new AwsError("MalformedXML");
  const deleted = objects.filter(({ Key }) => !bucket.errors.has(Key));
  for (const { Key, VersionId } of deleted) bucket.delete(Key, VersionId);
  const errors = objects.flatMap((object) => {
    const Code = bucket.errors.get(object.Key);
    return Code ? { ...object, Code, Message: Code } : [];
  });
  return xml({ DeleteResult: { Deleted: quiet ? [] : deleted, Error: errors } });
}

const builder = new XMLBuilder();
const parser = new XMLParser({
  parseTagValue: false,
  trimValues: false,
  htmlEntities: true,
  isArray: (tag) => tag === "Object",
});

function xml(document: object, status = 200): Reply {
  return { status, headers: { "content-type": "application/xml" }, body: builder.build(document) };
}
