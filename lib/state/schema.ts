import { sql } from "drizzle-orm";
import {
  bigint,
  boolean,
  date,
  doublePrecision,
  index,
  integer,
  jsonb,
  pgSchema,
  primaryKey,
  text,
  timestamp,
  unique,
  uniqueIndex,
  uuid,
} from "drizzle-orm/pg-core";
import type { HistoryEvent } from "../core/history.ts";
import type { Findings, ReceiptStatus } from "../core/receipts.ts";
import type { Blocker } from "../core/results.ts";
import type { Change } from "../postgres/change.ts";
import type { MarkSet } from "../rule/row-marks.ts";
import type {
  JobStatus,
  PartitionOrigin,
  ResourceState,
  RunDetails,
  RunPolicyId,
  RunPolicyStatus,
  Slice,
} from "./types.ts";

const retention = pgSchema("retention");

const count = (name: string) => bigint(name, { mode: "number" });
const id = () => count("id").primaryKey().generatedAlwaysAsIdentity();
const moment = (name: string) => timestamp(name, { withTimezone: true, mode: "string" });
const runId = () =>
  uuid("run_id")
    .notNull()
    .references(() => runs.id, { onDelete: "cascade" });

export const runs = retention.table(
  "runs",
  {
    id: uuid("id").primaryKey().defaultRandom(),
    key: text("key").unique(),
    trigger: text("trigger").notNull(),
    group: text("group_key"),
    tenant: text("tenant"),
    /** The run's clock: every cut-off counts back from it. */
    startedAt: moment("started_at").notNull().defaultNow(),
  },
  (table) => [index().on(table.startedAt)],
);

/** One policy's part in a run. */
export const runPolicies = retention.table(
  "run_policies",
  {
    runId: runId(),
    policy: text("policy").notNull(),
    /** Its place in the file. */
    position: integer("position").notNull().default(0),
    /** Of the policy that the guard judged. Empty until it has. */
    fingerprint: text("fingerprint").notNull().default(""),
    status: text("status").$type<RunPolicyStatus>().notNull().default("running"),
    /** Its jobs are queued one at a time. */
    sequential: boolean("sequential").notNull().default(false),
    rows: count("rows").notNull().default(0),
    batches: integer("batches").notNull().default(0),
    resourcesDeleted: count("resources_deleted").notNull().default(0),
    resourcesGone: count("resources_gone").notNull().default(0),
    resourcesSpared: count("resources_spared").notNull().default(0),
    blocked: count("blocked").notNull().default(0),
    blockers: jsonb("blockers").$type<Blocker[]>().notNull().default(sql`'[]'`),
    backlog: count("backlog"),
    overdueSeconds: doublePrecision("overdue_seconds"),
    /** What went wrong before any job ran. */
    error: text("error"),
    startedAt: moment("started_at").notNull().defaultNow(),
    finishedAt: moment("finished_at"),
    details: jsonb("details").$type<RunDetails>().notNull().default(sql`'{}'`),
  },
  (table) => [
    primaryKey({ columns: [table.runId, table.policy] }),
    index().on(table.policy, table.startedAt),
  ],
);

/** What the guard allows a policy in a run: for its table, or for each group. */
export const budgets = retention.table(
  "budgets",
  {
    runId: runId(),
    policy: text("policy").notNull(),
    /** The group's values as a JSON array; `[]` for the whole table. */
    group: text("group_values").notNull(),
    matched: count("matched").notNull(),
    size: count("size").notNull(),
    allowed: count("allowed").notNull(),
    spent: count("spent").notNull().default(0),
    held: boolean("held").notNull(),
  },
  (table) => [primaryKey({ columns: [table.runId, table.policy, table.group] })],
);

export const jobs = retention.table(
  "jobs",
  {
    id: id(),
    runId: runId(),
    policy: text("policy").notNull(),
    slice: jsonb("slice").$type<Slice>().notNull(),
    /** Which rows, in words. */
    label: text("label").notNull(),
    /** What is left of the slice, where a deadline stopped the job. */
    rest: jsonb("rest").$type<Slice>(),
    status: text("status").$type<JobStatus>().notNull().default("new"),
    continuations: integer("continuations").notNull().default(0),
    failures: integer("failures").notNull().default(0),
    failedRows: count("failed_rows").notNull().default(0),
    /** It gave up on rows that stayed locked. */
    leftBusy: boolean("left_busy").notNull().default(false),
    error: text("error"),
  },
  (table) => [
    index().on(table.runId, table.policy, table.status, table.id),
    index("jobs_unfinished_index")
      .on(table.policy, table.id)
      .where(sql`status in ('queued', 'failed', 'stopped')`),
  ],
);

/** One entry for each group in each batch, and one for each failure. */
export const cleanupLog = retention.table(
  "cleanup_log",
  {
    id: id(),
    loggedAt: moment("logged_at").notNull().defaultNow(),
    runId: runId(),
    policy: text("policy").notNull(),
    jobId: count("job_id"),
    tenant: text("tenant"),
    group: text("group_key"),
    trigger: text("trigger").notNull(),
    rows: count("rows").notNull(),
    durationMs: doublePrecision("duration_ms").notNull(),
    error: text("error"),
  },
  (table) => [
    index().on(table.loggedAt),
    index().on(table.runId, table.policy),
    index("cleanup_log_errors_index").on(table.policy, table.loggedAt).where(sql`error is not null`),
  ],
);

export const pauses = retention.table("pauses", {
  /** A policy's name, or `*` for all. */
  policy: text("policy").primaryKey(),
  reason: text("reason"),
  /** The policy's table, as the file had it. */
  table: text("table_name"),
  pausedAt: moment("paused_at").notNull().defaultNow(),
});

/** The databases in which work outside the database may be done. */
export const databases = retention.table("databases", {
  identity: text("identity").primaryKey(),
  acceptedAt: moment("accepted_at").notNull().defaultNow(),
});

/** Something that was seen or done at some time, and is to be looked at again. */
export const marks = retention.table(
  "marks",
  {
    policy: text("policy").notNull(),
    kind: text("kind").$type<MarkSet["kind"]>().notNull(),
    /** The table or the store that it is about, which a policy of the same name may later change. */
    subject: text("subject").notNull(),
    /** Of the container and the name, which may be too long for an index. */
    digest: uuid("digest").notNull(),
    container: text("container").notNull(),
    name: text("name").notNull(),
    /** The last run that made or renewed it. */
    runId: uuid("run_id").notNull(),
    markedAt: moment("marked_at").notNull().defaultNow(),
    dueAt: moment("due_at").notNull(),
    times: integer("times").notNull().default(1),
    /** What the thing was like then. */
    state: text("state"),
  },
  (table) => [
    primaryKey({ columns: [table.policy, table.kind, table.subject, table.digest] }),
    index("marks_resources_index").on(table.digest).where(sql`kind = 'resource'`),
  ],
);

/** Rows deleted and changed. Each batch appends its own, and later runs add up each day's. Nothing prunes it. */
export const dailyTotals = retention.table(
  "daily_totals",
  {
    id: id(),
    day: date("day").notNull(),
    policy: text("policy").notNull(),
    /** Null for the policy's own table, in totals that were taken over from an earlier release's log. */
    table: text("table_name"),
    deleted: count("deleted").notNull(),
    changed: count("changed").notNull(),
    isMerged: boolean("merged").notNull().default(false),
  },
  (table) => [index("daily_totals_unmerged_index").on(table.id).where(sql`not merged`)],
);

/** What operators did, and each new version of a policy. Nothing prunes it. */
export const events = retention.table(
  "events",
  {
    id: id(),
    at: moment("at").notNull().defaultNow(),
    kind: text("kind").$type<HistoryEvent["kind"]>().notNull(),
    policy: text("policy").notNull(),
    runId: uuid("run_id"),
    detail: text("detail"),
    fingerprint: text("fingerprint"),
  },
  (table) => [index().on(table.policy, table.id)],
);

/** The next free turn at a service that limits calls a second. */
export const quotas = retention.table("quotas", {
  service: text("service").primaryKey(),
  nextAt: moment("next_at").notNull(),
});

/** What one statement of a batch did to one table. */
export const undoChanges = retention.table(
  "undo_changes",
  {
    id: id(),
    runId: runId(),
    policy: text("policy").notNull(),
    /** The transaction that made it, shared by the changes of one batch. */
    batch: text("batch").notNull().default(sql`pg_current_xact_id()::text`),
    change: jsonb("change").$type<Change>().notNull(),
    /** Null where its rows wait for an archive. */
    expiresAt: moment("expires_at"),
    /** The archive's file that is to hold them, once that is settled. */
    fileId: uuid("file_id"),
  },
  (table) => [index().on(table.runId, table.policy), index().on(table.expiresAt)],
);

/** A file of an archive, from when its name and members are settled until it is verified. */
export const archiveFiles = retention.table("archive_files", {
  id: uuid("id").primaryKey(),
  policy: text("policy").notNull(),
  name: text("name").notNull(),
  change: jsonb("change").$type<Change>().notNull(),
  /** The last to take it up. */
  jobId: count("job_id").notNull(),
  /** How many are under way, which version of the members they hold, and when the last must be over. */
  uploads: integer("uploads").notNull().default(0),
  uploadsVersion: text("uploads_version"),
  uploadsEndAt: moment("uploads_end_at").notNull().defaultNow(),
});

/** Where a table's rows have been sent, for an erasure's receipt. */
export const archives = retention.table(
  "archives",
  { location: text("location").notNull(), schema: text("schema").notNull(), table: text("table").notNull() },
  (table) => [primaryKey({ columns: [table.location, table.schema, table.table] })],
);

/** A change's rows, many to a value, which PostgreSQL compresses. The arrays are `undo_rows`' columns, as text. */
export const undoChunks = retention.table(
  "undo_chunks",
  {
    changeId: count("change_id")
      .notNull()
      .references(() => undoChanges.id, { onDelete: "cascade" }),
    /** Of its first row. */
    position: integer("position").notNull(),
    roots: text("roots").array().notNull(),
    before: text("before").array().notNull(),
    after: text("after").array().notNull(),
  },
  (table) => [primaryKey({ columns: [table.changeId, table.position] })],
);

/** A change's rows one by one: as format 1 wrote them, and as a chunk is unpacked when some of its rows must go. */
export const undoRows = retention.table(
  "undo_rows",
  {
    changeId: count("change_id").notNull(),
    position: integer("position").notNull(),
    /** The key of the policy's row on whose account this one changed. */
    root: text("root").notNull(),
    before: text("before").array(),
    after: text("after").array(),
  },
  (table) => [primaryKey({ columns: [table.changeId, table.position] })],
);

/** A policy's row that has lost some of its family or its resources, and has not gone yet. */
export const partialRows = retention.table(
  "partial_rows",
  {
    id: id(),
    policy: text("policy").notNull(),
    /** The table and its key columns, which a policy of the same name may later change. */
    subject: text("subject").notNull(),
    key: text("key").notNull(),
    /** The last run that worked on it. */
    runId: uuid("run_id").notNull(),
    /** False while its resources have only been listed. */
    begun: boolean("begun").notNull(),
  },
  (table) => [unique().on(table.policy, table.subject, table.key)],
);

/** What such a row names outside the database, where that is too much for one transaction. */
export const partialResources = retention.table(
  "partial_resources",
  {
    rowId: count("row_id").notNull(),
    /** Of the step, the name and the row that has it. */
    digest: uuid("digest").notNull(),
    step: text("step").notNull(),
    container: text("container").notNull(),
    name: text("name").notNull(),
    state: text("state").$type<ResourceState>().notNull(),
  },
  (table) => [
    primaryKey({ columns: [table.rowId, table.digest] }),
    index("partial_resources_due_index")
      .on(table.rowId, table.step, table.container)
      .where(sql`state in ('due', 'again')`),
  ],
);

/** A detached partition. Its rows are in the table `aside_ID`, beside this one. */
export const asideTables = retention.table("set_aside", {
  id: id(),
  runId: uuid("run_id").notNull(),
  policy: text("policy").notNull(),
  origin: jsonb("origin").$type<PartitionOrigin>().notNull(),
  rows: count("rows").notNull(),
  setAsideAt: moment("set_aside_at").notNull().defaultNow(),
  /** Until when `restore` can bring it back. Null without `undo`. */
  expiresAt: moment("expires_at"),
  awaitsArchive: boolean("awaits_archive").notNull(),
});

/** A request to erase one row, which is also its receipt. It never expires. */
export const erasures = retention.table(
  "erasures",
  {
    id: uuid("id").primaryKey(),
    policy: text("policy").notNull(),
    /** The table and its key columns, which a policy of the same name may later change. */
    subject: text("subject").notNull(),
    key: text("key").notNull(),
    status: text("status").$type<ReceiptStatus>().notNull().default("incomplete"),
    /** Those that `erase` opened for it. */
    runs: uuid("runs").array().notNull().default(sql`'{}'`),
    /** Sums that batches add to, by name. */
    counts: jsonb("counts").$type<Record<string, number>>().notNull().default(sql`'{}'`),
    findings: jsonb("findings").$type<Findings>(),
    requestedAt: moment("requested_at").notNull().defaultNow(),
    completedAt: moment("completed_at"),
  },
  (table) => [
    uniqueIndex("erasures_open_index")
      .on(table.policy, table.subject, table.key)
      .where(sql`status in ('incomplete', 'held')`),
    index().on(table.key),
  ],
);

/** The keys of a person's rows, for as long as the request is open. */
export const erasureMarks = retention.table(
  "erasure_marks",
  {
    requestId: uuid("request_id").notNull(),
    mark: text("mark").notNull(),
    digest: uuid("digest").notNull(),
    keys: jsonb("keys").notNull(),
  },
  (table) => [primaryKey({ columns: [table.requestId, table.mark, table.digest] })],
);

export type Budget = Omit<typeof budgets.$inferSelect, keyof RunPolicyId>;
