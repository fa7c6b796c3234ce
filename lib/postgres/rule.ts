import type { SQL } from "drizzle-orm";
import type { DatabaseAction, ExternalAction, Guard, Policy, Setting } from "../policy/types.ts";
import type { Cascade } from "./cascade.ts";
import type { Catalog, Column, ForeignKey, Table } from "./catalog.ts";
import type { Undo } from "./change.ts";
import type { Cohort } from "./cohort.ts";
import type { Transaction } from "./database.ts";
import type { Row, Seed } from "./rows.ts";
import type { Warning } from "./warnings/warning.ts";

/** A policy whose names have been resolved against the catalog. */
export interface Rule {
  policy: Policy;
  catalog: Catalog;
  table: Table;
  age?: Timing;
  at?: Timing;
  groupBy: Column[];
  keep: KeepRule[];
  steps: Step[];
  /** What deleting a row reaches. Without a `delete`, it has no links. */
  cascade: Cascade;
  guard: Guard | false;
  /** Wherever the file says that rows name what the steps delete outside. */
  mentions: Mention[];
  /** True of a row or a group that a scoped run may touch. */
  inScope?: SQL;
  /** About other policies' mentions that cannot be read. */
  warnings: Warning[];
}

/** An `age` or an `expire.at`. */
export interface Timing {
  /** In the column's own terms, so that an index serves it. */
  value: SQL;
  type: string;
  /** True where `value` is a real date, and not null or a stand-in for none. */
  isDated: SQL;
  /** The same as a timestamptz, or else null. */
  moment: SQL;
  /** For each column: the values that stand for no date. */
  standIns: { column: string; condition: SQL; words: string }[];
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
  /** True of a row for which it still has work. Absent from a `copy`, and where it writes `related` rows. */
  pending?: SQL;
  /** The related rows that it writes, and which of them it still has to. */
  related?: RelatedWrite;
  /** Of a `set`: its columns, in the related table if it has one. */
  writes?: { column: string; isNull: boolean }[];
  /** Of a `set`: the keys that pass its values on. */
  overwrites?: Cascade;
  /** Of a `set` with `{ sql }`: true of a row that bears its stamps and has been written to since. */
  rewritten?: { stamps: string[]; condition: SQL };
  /** Of a `copy`. */
  copies?: { into: Table; columns: Column[] };
  /** Of a `delete`. */
  cascade?: Cascade;
  needs: Need[];
  /** Where one statement can do it: that statement, for rows of the policy's table joined to `using`. */
  direct?(using: SQL | undefined, where: SQL): SQL;
  /** Its chief statement, as `plan` shows it. */
  statement(cohort: Cohort, seed: Seed): SQL;
  /** Acts on rows that are locked and rechecked. Returns them, at their new addresses if it moved them. */
  apply(
    tx: Transaction,
    cohort: Cohort,
    rows: Row[],
    options: StepOptions,
  ): Promise<{ rows: Row[]; conflicts?: number }>;
}

export interface RelatedWrite {
  join: Join;
  pending: SQL;
}

export interface StepOptions {
  undo?: Undo;
  /** The most related rows to write. */
  limit?: number;
}

/** An action outside the database, on what rows name. */
export interface ExternalStep {
  action: ExternalAction;
  /** Where the names are in a related table. */
  join?: Join;
  /** What it deletes from. */
  store: string;
  /** Those that name what it deletes. */
  mentions: Mention[];
  folders: boolean;
  needs: Need[];
}

/** A column or an expression by which rows name things in a store. */
export interface Mention {
  /** Such as a bucket's objects, or Rekognition's collections. */
  store: string;
  /** The table of the policy that declares it. */
  table: Table;
  /** Where the names are in a related table. */
  join?: Join;
  value: SQL;
  /** Of `value`, by its catalog name. */
  type: string;
  /** As the file has it: a column's name, or SQL. */
  written: string;
  column?: Column;
  /** The collection that a face is in, or the bucket. */
  container: SQL;
  folders: boolean;
  /** What may stand before a name, such as `s3://bucket/`. */
  scheme?: string;
  /** Where another policy declares it: true of the rows that it has stamped as done. */
  other?: { stamped: SQL };
}

export interface Need {
  table: Table;
  privilege: "SELECT" | "INSERT" | "UPDATE" | "DELETE";
}

export const isExternalStep = (step: Step): step is ExternalStep => "mentions" in step;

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
