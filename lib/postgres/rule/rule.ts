import type { SQL } from "drizzle-orm";
import type { Warning } from "../../checks/warning.ts";
import type { Guard, Policy, Setting } from "../../policy/types.ts";
import type { Catalog, Column, ForeignKey, Table } from "../catalog/catalog.ts";
import type { Cascade } from "../family/links.ts";
import { deletes } from "../family/links.ts";
import type { ResourceColumn } from "../resources/columns.ts";
import type { Step } from "./step.ts";
import { isOutsideStep, removesRows } from "./step.ts";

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
  resourceColumns: ResourceColumn[];
  /** True of a row or a group that a scoped run may touch. */
  inScope?: SQL;
  /** About other policies' resource columns that cannot be read. */
  warnings: Warning[];
  /** Those worked out so far, by clock and period. A run's batches ask for the same few again and again. */
  cutoffs: Map<string, { cutoff: string | null; at: string | null }>;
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
  | { kind: "where"; condition: SQL }
  | { kind: "related"; condition: SQL; join: Join }
  | { kind: "newest"; count: Setting<number> };

export const leavesDatabase = (rule: Rule): boolean => rule.steps.some(isOutsideStep);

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

export const deletedTables = (rule: Rule): Table[] =>
  removesRows(rule)
    ? [...new Set([rule.table, ...rule.cascade.links.filter(deletes).map(({ child }) => child)])]
    : [];
