import type { RetentionError } from "../policy/errors.ts";
import type { PolicyFile } from "../policy/types.ts";
import type { Database } from "../postgres/database.ts";
import type { JobMessage } from "./message.ts";
import type { RunEvent } from "./reports.ts";

/** Everything the engine touches. A CLI command, a library call or a Lambda invocation makes one. */
export interface Engine {
  database: Database;
  file: PolicyFile;
  resources: Resources;
  observe(event: RunEvent): void;
}

export interface Queue {
  /** Resolves once every message is accepted, and throws a `RetentionError` otherwise. */
  send(messages: JobMessage[]): Promise<void>;
}

/** What became of one resource: `gone` means that it was not there. */
export type Deletion = "deleted" | "gone" | RetentionError;

export interface StoredObject {
  key: string;
  versionId?: string;
}

/**
 * What lives outside the database. Each delete is one request with a deadline and no retry, because
 * the engine holds row locks while it waits. A request that fails whole throws a `RetentionError`.
 */
export interface Resources {
  deleteCollection(id: string): Promise<Deletion>;
  /** At most 4,096 faces. Answers in the order asked. */
  deleteFaces(collection: string, faceIds: string[]): Promise<Deletion[]>;
  /** At most 1,000 objects. Answers in the order asked. */
  deleteObjects(bucket: string, objects: StoredObject[]): Promise<Deletion[]>;
  /** Every object whose key starts with `prefix`; with `allVersions`, every version and delete marker. */
  listObjects(bucket: string, prefix: string, allVersions: boolean): Promise<StoredObject[]>;
}

/** When to stop between batches. */
export interface Limits {
  /** Epoch milliseconds. No batch starts after it. */
  deadline?: number;
  signal?: AbortSignal;
}
