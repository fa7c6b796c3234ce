/* What `erase` and `receipts` return. The library's types lead here, so nothing here may lead to drizzle's. */

/** A request is open while it is `incomplete` or `held`. */
export type ReceiptStatus = "complete" | "incomplete" | "held" | "not-found";

/** What was seen of one erasure. It holds the key, and no other value of the person. Times are ISO 8601. */
export interface Receipt {
  id: string;
  policy: string;
  /** As `erase` takes it. */
  key: string;
  status: ReceiptStatus;
  requestedAt: string;
  /** When a second look found nothing left. */
  completedAt: string | null;
  /** Those in which something happened or stays. `reason` says why the `retained` rows do. */
  tables: { table: string; deleted: number; changed: number; retained: number; reason: string | null }[];
  /** Why it is `incomplete` or `held`. */
  causes: string[];
  /** Rows taken out of, or overwritten in, undo records, partitions set aside and what waits for an archive. */
  copies: number;
  /** Objects, faces, collections and calls. `reason` says why some were `spared`. */
  resources: { deleted: number; gone: number; spared: number; reason: string | null };
  /** Archives that may still hold the person's rows. Their files are not changed. */
  archives: string[];
  /** Materialized views that may hold them until they are refreshed. */
  materializedViews: string[];
}

export interface ReceiptsReport {
  receipts: Receipt[];
}

export interface EraseReport extends ReceiptsReport {
  /** Null where there was nothing to do. */
  runId: string | null;
}

/** What the last look at a request found. Stored, so it only ever gains members. */
export interface Findings {
  causes: string[];
  staying: { table: string; rows: number; reason: string }[];
  archives: string[];
  materializedViews?: string[];
}

/** One policy's open requests. */
export interface OpenRequests {
  policy: string;
  count: number;
  /** How many of them a keep rule holds. */
  held: number;
  /** How many have been tried, and not met. */
  failing: number;
  /** How many no run will take up, because their policy has left the file or has another table now. */
  stranded: number;
  /** When the oldest was made. */
  since: string;
}

export const isOpenStatus = (status: ReceiptStatus): boolean => status === "incomplete" || status === "held";
