import type { SQL } from "drizzle-orm";
import type { RetentionError } from "../core/errors.ts";
import { handlerOf } from "../policy/action.ts";
import { describeStore } from "../policy/describe.ts";
import type { Action, Guard, Path, Policy, PolicyFile, Setting, Warning, Written } from "../policy/types.ts";
import type { Catalog, Column, ForeignKey, JoinTest, Table } from "../postgres/catalog/catalog.ts";
import { fullName } from "../postgres/catalog/catalog.ts";
import type { Change, Undo } from "../postgres/change.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import type { Address, Candidate, RowSet } from "../postgres/rows.ts";
import type { Claimed } from "./claimed.ts";
import type { Graph } from "./family/graph.ts";
import type { Doomed } from "./family/links.ts";
import { deletes, type Family, type Link, restricts } from "./family/links.ts";
import type { Group } from "./groups.ts";
import type { ResourceColumn } from "./resources/columns.ts";
import type { Clients, Service } from "./resources/service.ts";

/** A policy whose names have been resolved against the catalog. */
export interface Rule {
  file: PolicyFile;
  policy: Policy;
  catalog: Catalog;
  table: Table;
  /** Every table that its statements were planned for. */
  tables: Table[];
  /** The policy's `where`, related rows included. */
  where?: SQL;
  /** The related rows that choose or date a row. */
  reads: Join[];
  /** Under `notice`: what a row must also meet, by the run's clock, before its actions. */
  isReady?(now: string): SQL;
  /** Under `orphans`, which has no steps: how they are deleted. `table` is then just one of those that name such things. */
  orphans?: OutsideStep;
  age?: Timing;
  at?: Timing;
  groupBy: Column[];
  /** The policy's own, in its order, and then those that `tables` and a scope add. */
  keep: KeepRule[];
  steps: Step[];
  graph: Graph;
  /** Where it is the rule for one part of a large family: the row that the part hangs on. */
  above?: { groupSet: GroupSet; row: Candidate };
  guard: Guard | false;
  /** Wherever the file says that rows name what the steps delete outside. */
  resourceColumns: ResourceColumn[];
  /** True of a row or a group that a scoped run may touch. */
  inScope?: SQL;
  /** For a count that leaves some rows out: true of the others. */
  narrowing?: SQL;
  /** Of an erasure: true of a row that somebody has asked for. */
  asked?: SQL;
  /** The open requests that a run takes up. */
  requests?: { id: string; key: string }[];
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
  /** The related rows that it reads. */
  joins?: Join[];
}

/** Two columns that join, each with the type that it is cast to, if any. */
export interface Pair {
  theirs: string;
  ours: string;
  theirsAs?: string;
  oursAs?: string;
  /** They join where they overlap. */
  isPeriod?: boolean;
  /** Where they join by more than equal values. `theirs` and `ours` are then only the first columns that it reads. */
  custom?: JoinTest;
}

/** How a related table meets the policy's own. */
export interface Join {
  /** The table on our side. */
  own: Table;
  table: Table;
  alias: string;
  pairs: Pair[];
  /** Which of the related rows count, with only their table in scope. */
  filter?: SQL;
  /** `filter`, before kept or retained rows are left out. */
  unspared?: SQL;
  /** The same for our rows. It is part of `on`. */
  ownFilter?: SQL;
  /** The names that the file uses in those two. */
  filterNames: string[];
  /** The rows that count, under `alias`. */
  from: SQL;
  on: SQL;
  /** The key behind it, in either direction. */
  key?: ForeignKey;
  /** Several of our rows can have the same related row. */
  isShareable: boolean;
  /** It is our row that refers to the related one. */
  isUpward?: boolean;
  /** With `through`: the joins from our table to each of those on the way, and the link from the last of them. */
  through?: { stops: Join[]; last: Join };
  /** Rows that matter can be added below the related ones, and only a lock for update makes that wait. */
  hasRowsBelow?: boolean;
}

/** A keep rule that looks at one row at a time. */
export type RowKeep =
  | {
      kind: "where";
      condition: SQL;
    } /** `free` is the opposite of `condition`, where it has a form that the planner can answer with joins. */
  | { kind: "related"; condition: SQL; free?: SQL; joins: Join[] };

export type KeepRule = RowKeep | { kind: "newest"; count: Setting<number> };

/** Its batches make calls. */
export const leavesDatabase = (rule: Rule): boolean => rule.steps.some(callsAtOnce);

/** It deletes, calls or uploads something outside the database. */
export const reachesOutside = (rule: Rule): boolean =>
  rule.orphans !== undefined ||
  rule.policy.notice !== undefined ||
  rule.steps.some((step) => isOutsideStep(step) || step.isArchived || handlerOf(step.action));

export const protections = (rules: KeepRule[]): Join[] =>
  rules.flatMap((keep) => (keep.kind === "related" ? keep.joins.flatMap(withStops) : []));

export const withStops = (join: Join): Join[] => [...(join.through?.stops ?? []), join];

/** All the related rows that decide the fate of a row. */
export const decidingJoins = ({ reads, keep }: Rule): Join[] => [
  ...reads.flatMap(withStops),
  ...protections(keep),
];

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

/** The links that these steps follow, as one graph. */
export const linksOf = ({ steps }: { steps: Step[] }): Link[] =>
  steps.filter(isDatabaseStep).flatMap(({ family }) => family?.links ?? []);

/** The same, and those along which somebody else will delete on a step's behalf. */
export const guardedLinksOf = ({ steps }: { steps: Step[] }): Link[] =>
  steps.filter(isDatabaseStep).flatMap(({ family, guarded }) => (family ?? guarded)?.links ?? []);

export const deletedTables = (rule: Rule): Table[] => [
  ...new Set([
    ...(removesRows(rule) ? [rule.table] : []),
    ...linksOf(rule)
      .filter(deletes)
      .map(({ child }) => child),
  ]),
];

/** The policy's own rule and row, for a part of that row's family. */
export const topOf = ({ above }: Rule): Rule["above"] => above && (topOf(above.groupSet.rule) ?? above);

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
  /** The `if` of the policy's archive is off. */
  skipsArchive?: boolean;
}

/** The rule with all its steps and no group, for what does not depend on lookups. */
export const wholeRule = (rule: Rule): GroupSet => ({ rule, steps: rule.steps, groups: [], now: "" });

/** An action whose names have been resolved against the catalog. */
export type Step = DatabaseStep | OutsideStep;

interface AnyStep {
  action: Action;
  /** Where it stands in the policy. */
  path?: Path;
  /** It commits before the calls of the steps after it. */
  commitsFirst?: boolean;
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
  /** The same, for those that it deletes. */
  deletesRelated?: RelatedWrite;
  /** The columns that it writes, in the related table if it has one. */
  writes?: Record<string, Written>;
  /** The values of those that it sets to a literal. */
  literals?: Record<string, SQL>;
  /** What it adds to another table for each row, as values of that row. */
  inserts?: { into: Table; values: { column: Column; value: SQL }[] };
  /** The other rows that it reaches, by itself or through foreign keys. */
  family?: Family;
  /** Those that the user's code will reach. A kept row among them blocks. */
  guarded?: Family;
  /** True of the policy's rows that it needs, and that must therefore stay. */
  spares?: SQL;
  /** It could not be repeated without harm. So a row that stays must no longer match, or it fails with this message. */
  mustFinish?: string;
  /** Which of these rows it has room for, by their keys. */
  admit?(tx: Transaction, keys: string[]): Promise<string[]>;
  /** Where it accompanies a delete and needs only the deleted rows: `with` items, and an expression for what went wrong. */
  fromDeleted?(rows: SQL, label: string): { definitions: SQL[]; fault: SQL };
  /** It finds rows in one statement and changes them by address, so these must be locked. */
  mustLock?: Link[];
  /** Its own statement returns all that it deletes, so undo needs no lock on its family. */
  recordsItself?: boolean;
  /** It drops a partition in which every row has expired. */
  dropsPartitions?: boolean;
  /** What it deletes goes to the policy's archive. */
  isArchived?: boolean;
  /** Of a delete: `with` says `all`, and the tables that it names. */
  takesAll?: boolean;
  alongWith?: string[];
  /** Where it may take a large family apart: the step for the rows that one of its links leads to. */
  apart?(link: Link): DatabaseStep;
  /** Matching rows that it treats in a way which the policy's author may not expect. */
  oddRows?: { condition: SQL; words: string };
  /** Where one statement can test the rule and act: that statement, for the policy's table joined to `using`. */
  sweep?(using: SQL | undefined, where: SQL): SQL;
  /** Where a sweep can be recorded for undo: the change, and the `returning` list that gives `_key`, `_before` and `_after`. */
  sweptChange?: { change: Change; returning: SQL };
  /** Its chief statement, as `plan` shows it. */
  statement(groupSet: GroupSet, rows: RowSet): SQL;
  apply(claim: Claimed, options: StepOptions): Promise<Applied>;
}

export interface RelatedWrite {
  join: Join;
  pending: SQL;
}

/** Where a batch keeps what it changes. */
export interface Recorders {
  runId?: string;
  undo?: Undo;
  archive?: Undo;
  defer?: Defer;
}

/** Marks what the rows name, and returns how many things that is. */
export type Defer = (claim: Claimed, step: OutsideStep) => Promise<number>;

export const archives = ({ skipsArchive }: GroupSet, step: Step): boolean =>
  !skipsArchive && isDatabaseStep(step) && step.isArchived === true;

/** What the steps change is copied first. */
export const isRecorded = (groupSet: GroupSet): boolean =>
  groupSet.rule.policy.undo !== undefined || groupSet.steps.some((step) => archives(groupSet, step));

/** One recorder for all that the step must tell, if any. */
export function recorderOf(
  groupSet: GroupSet,
  step: Step | undefined,
  { undo, archive }: Recorders,
): Undo | undefined {
  if (!step || !archives(groupSet, step)) return undo;
  if (!archive) throw new Error("A delete that is archived was given no archive.");
  return async (tx, recordings) => [
    ...(await archive(tx, recordings)),
    ...((await undo?.(tx, recordings)) ?? []),
  ];
}

export interface StepOptions extends Recorders {
  /** The most related rows to write. */
  limit?: number;
}

export interface Applied {
  /** The new addresses of rows that it moved, by their number in the claim. */
  moved?: Map<number, Address>;
  /** Where a delete counted its family beforehand. */
  doomed?: Doomed;
  /** To add to the run's totals of the same names. */
  counts?: Record<string, number>;
  afterCommit?: AfterCommit;
}

/** What a step does once its batch has committed. Returns the rows for which that failed. */
export type AfterCommit = (
  database: Database,
  clients: Clients,
) => Promise<{ key: string; error: RetentionError }[]>;

/** An action outside the database, on what rows name. */
export interface OutsideStep extends AnyStep {
  role: "outside";
  /** Where the names are in a related table. */
  join?: Join;
  /** Where the names are in the family, by `tables`: the links on the way, and the numbers of those that end there. */
  below?: { table: Table; links: Link[]; via: number[] };
  /** What it deletes from. */
  store: string;
  columns: ResourceColumn[];
  service: Service;
  /** It only marks the resources, which go when the undo has ended. */
  waits: boolean;
}

export const isOutsideStep = (step: Step): step is OutsideStep => step.role === "outside";

export const callsAtOnce = (step: Step): step is OutsideStep => isOutsideStep(step) && !step.waits;
export const isDatabaseStep = (step: Step): step is DatabaseStep => step.role !== "outside";

/** They delete the policy's own row. */
export const removesRows = ({ steps }: { steps: Step[] }): boolean =>
  steps.some(({ role, action }) => role === "remove" && !action.related);

/** PostgreSQL lets only a role that may update a table lock its rows. */
export const needsToLock = (table: Table): Need[] => [
  { table, privilege: "SELECT" },
  { table, privilege: "UPDATE" },
];

export const stampsIn = (writes: Record<string, Written> = {}): string[] =>
  Object.keys(writes).filter((name) => writes[name] === "now");

export const relatedJoin = (step: Step): Join | undefined =>
  isOutsideStep(step) ? step.join : step.related?.join;

export const rowsPerOutsideJob = ({ steps }: Rule): number =>
  Math.min(...steps.filter(callsAtOnce).map((step) => step.service.rowsPerJob));

/** The same actions are on in both, though the rule may have been read again in between. */
export const hasSameSteps = (a: GroupSet, b: GroupSet): boolean =>
  a.steps.map(({ path }) => path).join() === b.steps.map(({ path }) => path).join();

export const pathOfDelete = ({ steps }: Rule): Path =>
  steps.findLast(({ role }) => role === "remove")?.path ?? [];

export const stepsOn = ({ steps }: Pick<Rule, "steps">): Step[] =>
  steps.filter(({ action }) => action.if !== false);

/** The tables in which a rule deletes, updates or inserts. */
export function changedTables({ steps }: Rule): Table[] {
  const tables = steps
    .filter(isDatabaseStep)
    .flatMap(({ family, action, needs }) => [
      ...(family && !action.related ? [family.root] : []),
      ...(family?.links ?? []).filter((link) => !restricts(link)).map(({ child }) => child),
      ...needs.filter(({ privilege }) => privilege === "INSERT").map(({ table }) => table),
    ]);
  return [...new Map(tables.map((table) => [table.oid, table])).values()];
}

/** What the history calls the policy's own rows. */
export const subjectOfRule = ({ policy, table }: Rule): string =>
  policy.orphans ? describeStore(policy.orphans) : fullName(table);
