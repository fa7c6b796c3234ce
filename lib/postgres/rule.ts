import type { SQL } from "drizzle-orm";
import type { DatabaseAction, ExternalAction, Policy, Setting } from "../policy/types.ts";
import type { Cascade } from "./cascade.ts";
import type { Column, ForeignKey, Table } from "./catalog.ts";
import type { Change } from "./change.ts";
import type { Transaction } from "./database.ts";
import type { Row, Seed } from "./rows.ts";

/** A policy whose names have been resolved against the catalog. */
export interface Rule {
  policy: Policy;
  table: Table;
  age?: Timing;
  at?: Timing;
  groupBy: Column[];
  keep: KeepRule[];
  steps: Step[];
  /** What deleting a row reaches. Without a `delete`, it has no links. */
  cascade: Cascade;
}

/** An `age` or an `expire.at`. */
export interface Timing {
  /** In the column's own terms, so that an index serves it. */
  value: SQL;
  type: string;
  /** The same as a timestamptz. */
  moment: SQL;
  /** A timestamptz in the terms of `value`. */
  bound(moment: SQL): SQL;
  /** Where it is one plain column. */
  column?: string;
}

/** How a related table meets the policy's own. */
export interface Join {
  table: Table;
  alias: string;
  pairs: { theirs: string; ours: string }[];
  on: SQL;
  /** The foreign key behind it, in either direction. */
  key?: ForeignKey;
}

export type KeepRule =
  | { kind: "where"; holds: SQL }
  | { kind: "related"; holds: SQL; join: Join }
  | { kind: "newest"; count: Setting<number> };

export type Step = DatabaseStep | ExternalStep;

/** An action on the database. */
export interface DatabaseStep {
  action: DatabaseAction;
  /** True of a row for which it still has work. A `copy` has none of its own. */
  pending?: SQL;
  /** The related rows that it writes, and which of them it still has to. */
  related?: { join: Join; pending: SQL };
  /** Of a `set`: its columns, in the related table if it has one. */
  writes?: { column: string; isNull: boolean }[];
  /** Of a `delete`. */
  cascade?: Cascade;
  needs: Need[];
  /** Where one statement can do it: that statement, for rows of the policy's table joined to `using`. */
  direct?(using: SQL | undefined, where: SQL): SQL;
  /** Its chief statement, as `plan` shows it. */
  statement(seed: Seed): SQL;
  /** Acts on rows that are locked and rechecked. Returns them, at their new addresses if it moved them. */
  apply(tx: Transaction, rows: Row[], options: StepOptions): Promise<Row[]>;
}

export interface StepOptions {
  undo?: Undo;
  /** The most related rows to write. */
  limit?: number;
}

/** Opens an undo record. The statement returned fills it from `_changed (_key, _before, _after)`. */
export type Undo = (tx: Transaction, change: Change) => Promise<SQL>;

/** An action outside the database, on what rows name. */
export interface ExternalStep {
  action: ExternalAction;
  /** Where the names are in a related table. */
  join?: Join;
  /** Each gives one name: a collection, a face, an object's key or a folder. */
  names: { value: SQL; column?: Column }[];
  /** The collection that a face is in, or the bucket. */
  container: SQL;
  folders: boolean;
  needs: Need[];
}

export interface Need {
  table: Table;
  privilege: "SELECT" | "INSERT" | "UPDATE" | "DELETE";
}

export const isExternalStep = (step: Step): step is ExternalStep => "names" in step;

export const isDatabaseStep = (step: Step): step is DatabaseStep => !isExternalStep(step);

export const leavesDatabase = (rule: Rule): boolean => rule.steps.some(isExternalStep);

export const protections = (rule: Rule): Join[] =>
  rule.keep.flatMap((keep) => (keep.kind === "related" ? [keep.join] : []));

export const keepsNewest = (rule: Rule): boolean => rule.keep.some((keep) => keep.kind === "newest");

/** A row's fate depends on its place among the others. */
export const isRanked = (rule: Rule): boolean =>
  keepsNewest(rule) || rule.policy.expire.beyondNewest !== undefined;

/** The one time that decides expiry, where there is just one. */
export function soleTiming({ policy: { expire }, age, at }: Rule): Timing | undefined {
  if (expire.beyondNewest !== undefined) return undefined;
  if (expire.after === undefined) return at;
  return at ? undefined : age;
}
