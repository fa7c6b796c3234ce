import type { Problem } from "./errors.ts";

/* What the commands return. The library's types lead here, so nothing here may lead to drizzle's. */

export interface Blocker {
  rows: number;
  /** The table that holds on to them. */
  table: string;
  /** Its foreign key. Absent where a cascade would take a row that the policy keeps. */
  key?: string;
  /** Where a rule of `tables` keeps its rows: the reason, or else the rule. */
  kept?: string;
  /**
   * `cascade`: the key would cascade to a row of the policy's table that does not go. `owned`: `with: all` came to
   * somebody else's row. `shared`: a related row is shared with an expired row that is blocked or held.
   */
  cause?: "cascade" | "owned" | "shared";
  /** What `delete.with` would have to list to take that table's rows too. Absent where no `with` can. */
  with?: string[];
}

export interface Reached {
  table: string;
  effect: "delete" | "set null" | "set default" | "update";
  rows: number;
}

/** The rows that hang on those above by one link. */
export interface Relative extends Reached {
  /** The foreign key or `belongsTo`. Absent for an action's `related` rows. */
  by?: string;
  /** In the plan of one erasure: how many of the deleted rows also refer to another row of the policy's table. */
  shared?: number;
  /** What the table's rows name, where it first appears. */
  resources: ResourceCount[];
  below: Relative[];
}

export interface ResourceCount {
  kind: "collections" | "faces" | "objects" | "folders" | (string & {});
  count: number;
  /** They are deleted only when the undo has ended. */
  waits?: true;
}

/** Which policies to run or plan, and for whom. */
export interface Selection {
  /** Default: all. */
  policies?: string[];
  /** One value of the `groupBy` column. Needs exactly one policy, grouped by one column. */
  group?: string;
  /** Policies without `tenant` are skipped. */
  tenant?: string;
}

export interface RunTiming {
  /** Works outside the schedule's window too. */
  ignoreWindow?: boolean;
  /** Gives every policy a share of the time until the deadline. */
  shareTime?: boolean;
  /** A deadline this far off, with shares. */
  forSeconds?: number;
}

export interface RunRequest extends Selection, RunTiming {
  /** What started the run, for the log: `schedule`, `cli`, `sync`, … */
  trigger: string;
  /** Requests with the same key are the same run, such as a schedule and its scheduled time. */
  key?: string;
  /** Lifts the guard for this run. */
  approve?: boolean;
  /** Only the policies whose scheduled time has come since their last full run began. */
  due?: boolean;
}

/** A table, or one of its groups, that matches more rows than the guard allows. */
export interface Hold {
  group?: string;
  /** Where it is another table, which would lose the rows. */
  table?: string;
  /** The database may be a copy, and nobody has approved it for work outside the database. The numbers are then zero. */
  unknownDatabase?: true;
  /** Where it is about notices or orphans: what was found, as a sentence. */
  reason?: string;
  matched: number;
  /** Rows in the table or group. */
  size: number;
  limit: number;
}

export interface PolicyResult {
  name: string;
  status: PolicyStatus;
  /** Rows of the policy's own table that were, or would be, acted on. */
  rows: number;
  blocked: number;
  /** Rows that raised an error. */
  failed: number;
  blockers: Blocker[];
  holds: Hold[];
  /** How many that list leaves out. Only a deployed producer shortens it. */
  moreHolds?: number;
  /** The first few errors. */
  errors: string[];
  warnings: string[];
}

export interface TableRows {
  table: string;
  rows: number;
}

export interface PolicyReport extends PolicyResult {
  /** False while jobs are still queued. Until then the status is `behind`, or worse. */
  finished: boolean;
  durationMs: number;
  /** Expired rows that the run left for the next, where it counted them. */
  backlog?: number;
  /** How long ago the oldest of those expired. */
  overdueSeconds?: number;
  /** Copies that were not made, because a row in the target was in their way. */
  conflictsIgnored: number;
  /** Rows changed beside the policy's own, as PostgreSQL counted them: by actions, foreign keys and triggers. */
  alsoDeleted: TableRows[];
  alsoUpdated: TableRows[];
  alsoInserted: TableRows[];
  /** The policy that has left the file, and whose pause binds this one. */
  pausedAs?: string;
  /** Where it dropped any, or set any aside. */
  partitionsDropped?: number;
  /** How many of `rows` are an estimate, from partitions too large to count. */
  rowsEstimated?: number;
  /** Collections, faces and objects. */
  resources: { deleted: number; gone: number; spared: number };
  /** How many more it marked, to be deleted when their undo has ended. */
  resourcesWaiting?: number;
  /** How many of `resources.deleted` are rows that a `call` passed to its handler. */
  called?: number;
  /** Under `notice`: how many rows' owners it told. */
  notified?: number;
  /** Under `orphans`: what the listing found. */
  orphans?: OrphanCounts;
  /** What keeps it `behind`: a closed window, or `pace.waitWhile`. */
  waiting?: string;
  /** The tables that `vacuum` has done. */
  vacuumed?: string[];
  /** An estimate of the space that the deleted rows took up, which new rows can use after a vacuum. */
  reusableBytes?: number;
}

export interface RunReport {
  /** Null where no policy was due, or every one was refused before the `retention` schema existed, so nothing was written. */
  runId: string | null;
  policies: PolicyReport[];
}

export type Strategy = "pages" | "oldest-first" | "groups" | "keys" | "requests";

export interface PolicyPlan extends PolicyResult {
  /** Absent where the policy is refused, disabled or could not be counted. */
  detail?: PlanDetail;
  /** With `key`, in place of `detail`. */
  row?: RowPlan;
  /** Under `orphans`, in place of `detail`. */
  orphans?: OrphanPlan;
  /** With `search`. */
  search?: SearchReport;
  /** The policy in one plain sentence. */
  rule: string;
  /** How long its changes can be undone. */
  undo?: string;
}

export interface PlanDetail {
  table: string;
  tableRows: number;
  /** Expired rows, before blocked ones and `pace.rowsPerRun` are taken off. The guard judges this. */
  matched: number;
  /** For each keep rule in the file's order, the rows that would expire but for it. */
  kept: number[];
  /** The same for the rules that `tables` gives its table. */
  keptByTable?: { rule: string; rows: number }[];
  /** Rows changed beside the policy's own, for the whole backlog. */
  reached: Reached[];
  /** The same as a tree, without the links that lead to no rows. */
  family: Relative[];
  /** The policy's row with which the most others are deleted. */
  largest?: { key: string; rows: number };
  /** References to the outside, for the whole backlog. */
  resources: ResourceCount[];
  /** Under `partitions: drop`: each that may hold expired rows. */
  partitions?: PartitionPlan[];
  /** The oldest expired row. `date` is ISO 8601. */
  oldest?: { key: string; date: string; overdueSeconds?: number };
  /** The most rows the guard allows. Absent where it is off or judges each group. */
  guardLimit?: number;
  window?: { from: string; to: string; timezone: string; open: boolean };
  waitWhile?: { query: string; waiting: boolean };
  notice?: NoticePlan;
  /** The tables to be vacuumed afterwards. */
  vacuum?: string[];
  strategy: Strategy;
  /** The statements of one batch. */
  sql: string[];
}

export interface OrphanCounts {
  listed: number;
  listedBytes: number;
  /** Those that no row names. */
  unnamed: number;
  unnamedBytes: number;
  /** Those of them that have been unnamed for long enough. */
  due: number;
  dueBytes: number;
  /** What live rows name under the prefix, and how many of those the store lacks. */
  named: number;
  missing: number;
}

export interface OrphanPlan extends OrphanCounts {
  store: string;
  examples: { unnamed: string[]; missing: string[] };
}

export interface NoticePlan {
  handler: string;
  /** Rows whose owners a run would tell, and the first few keys. */
  toTell: number;
  examples: string[];
  /** Rows that have had their notice, by the day from which they can go. Days are in UTC. */
  waiting: { until: string; rows: number }[];
}

/** What a search of the whole database by value found. It holds no value. */
export interface SearchReport {
  /** No column has a value that is not `retained` there, and every table was read. */
  ok: boolean;
  columns: { table: string; column: string; rows: number; retained?: true }[];
  /** How many tables it read, and those that it could not. */
  tables: number;
  unread: string[];
}

export interface PartitionPlan {
  name: string;
  drop: boolean;
  /** Of one that would be dropped. */
  rows?: number;
  estimated?: boolean;
  /** Why it would go row by row instead. */
  reason?: string;
}

/** What a policy makes of one row. */
export interface RowPlan {
  table: string;
  /** As in `id = 17`. */
  key: string;
  /** The first of these that is true of it. `finished`: the actions have nothing left to do. */
  verdict:
    | "not-found"
    | "switched-off"
    | "finished"
    | "not-matched"
    | "not-expired"
    | "awaits-notice"
    | "kept"
    | "blocked"
    | "due";
  /** It matches `where`, and an expire rule hits. It may still be kept or blocked. */
  expired: boolean;
  /** When a rule of time hits it, or first did, in ISO 8601. */
  expiresAt?: string;
  /** The keep rules that hold it, in words. */
  keptBy: string[];
  /** What would go or change with it, whenever its turn comes. */
  family: Relative[];
  resources: ResourceCount[];
  /** Of an erasure: the rows that stay on purpose. */
  retained: { table: string; rows: number; reason: string }[];
  /** The runs whose undo records hold it, latest first. `key` is that of the policy's row, which `restore` takes. */
  takenBy: {
    runId: string;
    policy: string;
    key: string;
    change: "delete" | "update";
    restorableUntil: string;
  }[];
}

export interface PlanReport {
  /** A plan opens no run. */
  runId: null;
  /** The time that was asked for, in ISO 8601. */
  at?: string;
  policies: PolicyPlan[];
}

export interface CheckReport {
  /** There is no error, though there may be warnings. */
  ok: boolean;
  /** The names of those that were checked. */
  policies: string[];
  /** In the file's order. */
  problems: Problem[];
}

export interface PauseReport {
  /** What is paused now. `*` stands for every policy. */
  paused: string[];
}

export interface RestoreReport {
  runId: string;
  /** Everything came back. */
  ok: boolean;
  /** The run's own, and any other whose records held a row that was needed. */
  policies: {
    name: string;
    /** Rows put back, values put back and tombstones withdrawn, by table. */
    tables: { table: string; inserted: number; reverted: number; withdrawn: number }[];
    /** Rows that did not come back. They stay in the undo record. */
    conflicts: number;
    /** The first few of those. */
    conflictDetails: string[];
    /** Collections, faces and objects that the run deleted, and that stay deleted. */
    resourcesDeleted: number;
  }[];
}

export type RunEvent =
  /** A batch committed. Batches are numbered from 1 within a run's policy. */
  | { type: "batch"; runId: string; policy: string; batch: number; rows: number; durationMs: number }
  /** `share` of the policy's work, from 0 to 1, is behind us. Only runs in this process tell. */
  | { type: "progress"; runId: string; policy: string; share: number }
  /** A policy has begun to wait, for its window or for `pace.waitWhile`. */
  | { type: "waiting"; runId: string; policy: string; reason: string }
  | { type: "vacuum"; runId: string; policy: string; tables: string[]; warnings: string[] }
  /** A policy ended: its total. A redrive, an approval or a further turn can end it again. */
  | { type: "total"; runId: string; report: PolicyReport };

/** Among several policies, the first of these that any has speaks for them all. */
export const STATUSES = ["refused", "failed", "held", "behind", "done", "paused", "disabled"] as const;

export type PolicyStatus = (typeof STATUSES)[number];

export const gravest = (policies: { status: PolicyStatus }[]): PolicyStatus =>
  STATUSES.find((wanted) => policies.some(({ status }) => status === wanted)) ?? "done";

/** The status of one policy, planned or run, from all that is true of it. */
export const statusFrom = (facts: Partial<Record<PolicyStatus, unknown>>): PolicyStatus =>
  (["refused", "disabled", "failed", "paused", "held", "behind"] as const).find((status) => facts[status]) ??
  "done";

export const hasFailed = ({ status }: { status: PolicyStatus }): boolean =>
  status === "failed" || status === "refused";

/** Times here are ISO 8601. */
export interface PastRun {
  runId: string;
  startedAt: string;
  trigger: string;
  group: string | null;
  tenant: string | null;
}

export interface LoggedError {
  at: string;
  runId: string;
  message: string;
}

export interface Pause {
  since: string;
  reason: string | null;
}

/** What waits for one policy's archive. */
export interface WaitingRows {
  policy: string;
  rows: number;
  bytes: number;
  /** The day on which the first of them was deleted. */
  since: string;
}

/** Objects, faces and collections that wait for the undo of one policy's rows to end. */
export interface WaitingResources {
  policy: string;
  /** Whose rows named them. */
  table: string;
  count: number;
  /** When the first is due. */
  dueAt: string;
  /** No run will delete them, since no enabled policy has an action for them. */
  stranded: boolean;
}
