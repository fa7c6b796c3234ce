import type { SQL } from "drizzle-orm";
import type { Warning } from "../../checks/warning.ts";
import type { Action, Guard, Policy, Setting, Written } from "../../policy/types.ts";
import type { Undo } from "../../undo/change.ts";
import type { Claimed } from "../batch/claimed.ts";
import type { Catalog, Column, ForeignKey, Table } from "../catalog/catalog.ts";
import { type Cascade, deletes } from "../family/links.ts";
import type { ResourceColumn } from "../resources/columns.ts";
import type { Service } from "../resources/service.ts";
import type { Address, RowSet } from "../rows.ts";
import type { Group } from "./groups.ts";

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

/** A group with its lookups read. */
export interface SettledGroup extends Group {
  tenant?: string;
  /** `expire.after`, as an interval. */
  after?: string;
  /** The run's clock less `after`, in the terms of the age column. */
  cutoff?: string;
  beyondNewest?: number;
  /** For each keep rule that is a `newest`, by its place among the keep rules. */
  newest: (number | undefined)[];
}

/** Groups that one statement can serve: the same actions are on, and the same columns are null. */
export interface GroupSet {
  rule: Rule;
  /** The run's clock. */
  now: string;
  /** The same, in the terms of the `expire.at` column. */
  atCutoff?: string;
  groups: SettledGroup[];
  steps: Step[];
}

/** The rule with all its steps and no group, for what does not depend on lookups. */
export const wholeRule = (rule: Rule): GroupSet => ({ rule, steps: rule.steps, groups: [], now: "" });

/** An action whose names have been resolved against the catalog. */
export type Step = DatabaseStep | OutsideStep;

interface AnyStep {
  action: Action;
  /** The privileges that its own statements take. */
  needs: Need[];
  /** About data that it could lose. */
  warnings?: string[];
}

export interface Need {
  table: Table;
  privilege: "SELECT" | "INSERT" | "UPDATE" | "DELETE";
}

export interface DatabaseStep extends AnyStep {
  role: "remove" | "write" | "accompany";
  /** True of a row for which it still has work. Absent where it only accompanies, or has `related` rows. */
  pending?: SQL;
  /** The related rows that it writes, and which of them it still has to. */
  related?: RelatedWrite;
  /** The columns that it writes, in the related table if it has one. */
  writes?: Record<string, Written>;
  /** What foreign keys do when it runs. */
  cascade?: Cascade;
  /** Matching rows that it treats in a way which the policy's author may not expect. */
  oddRows?: { condition: SQL; words: string };
  /** Where one statement can test the rule and act: that statement, for the policy's table joined to `using`. */
  sweep?(using: SQL | undefined, where: SQL): SQL;
  /** Its chief statement, as `plan` shows it. */
  statement(groupSet: GroupSet, rows: RowSet): SQL;
  apply(claim: Claimed, options: StepOptions): Promise<Applied>;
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

export interface Applied {
  /** The new addresses of rows that it moved, by their number in the claim. */
  moved?: Map<number, Address>;
  /** To add to the run's totals of the same names. */
  counts?: Record<string, number>;
}

/** An action outside the database, on what rows name. */
export interface OutsideStep extends AnyStep {
  role: "outside";
  /** Where the names are in a related table. */
  join?: Join;
  /** What it deletes from. */
  store: string;
  columns: ResourceColumn[];
  service: Service;
}

export const isOutsideStep = (step: Step): step is OutsideStep => step.role === "outside";

export const isDatabaseStep = (step: Step): step is DatabaseStep => step.role !== "outside";

export const removesRows = ({ steps }: { steps: Step[] }): boolean =>
  steps.some(({ role }) => role === "remove");

/** PostgreSQL lets only a role that may update a table lock its rows. */
export const needsToLock = (table: Table): Need[] => [
  { table, privilege: "SELECT" },
  { table, privilege: "UPDATE" },
];

export const stampsIn = (writes: Record<string, Written> = {}): string[] =>
  Object.keys(writes).filter((name) => writes[name] === "now");

export const relatedJoin = (step: Step): Join | undefined =>
  isOutsideStep(step) ? step.join : step.related?.join;
