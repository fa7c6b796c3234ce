import type { SQL } from "drizzle-orm";
import type { Action, Written } from "../../policy/types.ts";
import type { Undo } from "../../undo/change.ts";
import type { Claimed } from "../batch/claimed.ts";
import type { Table } from "../catalog/catalog.ts";
import type { Cascade } from "../family/links.ts";
import type { ResourceColumn } from "../resources/columns.ts";
import type { Service } from "../resources/service.ts";
import type { Address, RowSet } from "../rows.ts";
import type { GroupSet } from "./group-set.ts";
import type { Join } from "./rule.ts";

/* An action whose names have been resolved against the catalog. */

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
