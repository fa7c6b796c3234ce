import type { SQL } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";
import type { RowSet } from "../postgres/rows.ts";
import type { GroupSet } from "./rule.ts";

declare const BRAND: unique symbol;

/**
 * Rows that are locked and have passed the whole rule since. Only `claim` makes them. They bring their transaction,
 * and show their addresses only as SQL, so that a step can act on no other rows and in no other transaction.
 */
export interface Claimed {
  readonly [BRAND]: true;
  readonly tx: Transaction;
  readonly groupSet: GroupSet;
  readonly size: number;
  readonly rows: RowSet;
  /** `_keys (_key, _root)`, numbered as `rows` are: the key of the policy's row on whose account each changes. For undo. */
  readonly keys: SQL;
  /** The rows that the locked links with no foreign key led to when they were locked. */
  readonly looseChildren?: RowSet;
}
