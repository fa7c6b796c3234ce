import type { RetentionError } from "../../core/errors.ts";
import type { Handlers } from "../../core/handlers.ts";

/** Something outside the database: a collection, a face in one, an object or folder in a bucket, or a handler's record. */
export interface Resource {
  container: string;
  name: string;
}

/** What a call deletes: a collection's or a face's id, or an object's key and version. */
export interface Item {
  key: string;
  versionId?: string;
}

/** What became of an item: `gone` means that it was not there. */
export type Deletion = "deleted" | "gone" | RetentionError;

/** Clients that are made on first use, and kept for as long as the engine. */
export interface Clients {
  get<Client>(name: string, make: () => Promise<Client>): Promise<Client>;
  /** The user's own, where any were given. */
  handlers?: Handlers;
}

/** How an outside step meets its store. */
export interface Service {
  /** What `plan` calls the things that rows name. */
  noun: string;
  itemsPerCall: number;
  rowsPerJob: number;
  /** Where calls must take turns, among all workers. It counts calls, or with `countsItems`, what they delete. */
  quota?: { name: string; perSecond: number; countsItems?: boolean };
  /** It reports missing items. If all are missing, the region or the account is probably wrong. */
  tellsMissing?: boolean;
  /** The error codes with which one malformed name fails a whole call. */
  malformed?: string[];
  /** The key that a name stands for, where that may be another text, as it is for a URL. */
  keyOf?(name: string): string;
  /** Why the resource must not be touched, if it must not. */
  objection?(resource: Resource): string | undefined;
  /** The items that make up a resource. By default it is one item. No lock is held meanwhile. */
  list?(clients: Clients, resource: Resource): Promise<Item[]>;
  /**
   * One request with a deadline and no retry, because rows are locked while it lasts. Answers in the order
   * asked. A request that fails whole throws a `RetentionError`.
   */
  remove(clients: Clients, container: string, items: Item[]): Promise<Deletion[]>;
  /** Where the store can be swept of orphans. */
  inventory?: Inventory;
}

export interface Inventory {
  /** All that starts with the prefix and lies beyond `after`, in the order of the names' bytes. */
  list(clients: Clients, prefix: string, after?: string): AsyncIterable<Listed[]>;
  /** One thing as it is now, with its `version`. Undefined where it is not there. */
  look(clients: Clients, name: string): Promise<Listed | undefined>;
}

export interface Listed {
  name: string;
  bytes: number;
  /** Absent where only `look` tells it. `tag` changes whenever the thing does, and `at` is when it was written. */
  version?: { tag: string; at: string };
}

/** Of rows that each stand for many related rows, or for a listing. */
export const HEAVY_ROWS_PER_JOB = 100;

export const outsidePrefix = (what: string, name: string, prefix = ""): string | undefined =>
  name.startsWith(prefix) ? undefined : `its ${what} is outside the prefix "${prefix}"`;
