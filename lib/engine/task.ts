import type { RetentionError } from "../core/errors.ts";
import type { Transaction } from "../postgres/client/database.ts";
import type { RowTrouble } from "../postgres/client/errors.ts";
import type { Candidate } from "../postgres/rows.ts";
import type { Counts } from "../rule/count.ts";
import { type Group, groupId } from "../rule/groups.ts";
import type { AfterCommit, GroupSet, Rule } from "../rule/rule.ts";
import { type GroupFailure, type SettledPace, settleGroups } from "../rule/settle.ts";
import { unheld } from "../state/budgets.ts";
import type { ResourceCounts } from "../state/runs.ts";
import type { JobStatus, Slice } from "../state/types.ts";
import type { Intent } from "./batch/audit.ts";
import type { Job } from "./job.ts";
import type { Found } from "./sources/source.ts";
import type { Tally } from "./tally.ts";

/** The next thing for a job to do. It changes rows in at most one transaction. */
export type Task = (turn: Turn) => Promise<Outcome>;

export type Doing<Input> = (turn: Turn, input: Input) => Promise<Outcome>;

export const task =
  <Input>(doing: Doing<Input>, input: NoInfer<Input>): Task =>
  (turn) =>
    doing(turn, input);

/** The input of a task that can be done for fewer rows. */
export interface SomeRows {
  rows: Found[];
  /** How often a new child has made it fail. */
  retries?: number;
}

/** All that a task may know. It is read afresh for each, and no task changes it. */
export interface Turn extends Job {
  tally: Readonly<Tally>;
  rule: Rule;
  /** Where the task's rows are a part of one row's family: the rule for that part, with its lookups read. */
  part?: GroupSet;
  /** Says what a batch of such a part means for the policy's row, in that batch's transaction. */
  amend?(tx: Transaction, effect: Effect): Promise<Effect>;
  pace: SettledPace;
  /** Acted on so far, by all of the policy's jobs in this run. */
  rowsInRun: number;
  /** The most rows for one batch. */
  batchRows: number;
  timeoutMs: number;
  /** The keys of rows that are not to be tried again. */
  failed: Pick<ReadonlySet<string>, "has">;
}

/** What came of a task. */
export interface Outcome {
  /** To be done next, in this order. */
  next?: Task[];
  /** A transaction that committed. It finished `rows` of the policy's, and its `size` counts parts of one too. `ms` leaves out the network's delay. */
  batch?: { rows: number; size: number; ms: number; counts: Record<string, number> };
  /** Steps other than batches that brought the job forward. */
  progress?: number;
  /** How many of a piece's rows matched. */
  found?: { rows: number; of?: number };
  /** What is left of the slice, if the job stops now. */
  rest?: Slice;
  /** Rows that were locked, to be tried again. */
  busy?: Candidate[];
  failedRows?: RowFailure[];
  failedGroups?: GroupFailure[];
  /** What a transaction that failed says about its rows. */
  trouble?: RowTrouble;
  /** The error of a row that failed alone. */
  alone?: RetentionError;
  held?: string[];
  /** The whole of the job's one row has been tried and taken back. These are the other tables' rows that it changed. */
  rehearsed?: Record<string, number>;

  stop?: JobStatus;
}

export interface RowFailure {
  row: Candidate;
  tenant?: string;
  error: RetentionError;
}

export function failuresOf({ groups }: GroupSet, rows: Candidate[], error: RetentionError): RowFailure[] {
  return rows.map((row) => ({
    row,
    error,
    tenant: groups.find(({ values }) => groupId(values) === groupId(row.group))?.tenant,
  }));
}

export const andThen = (outcome: Outcome, ...tasks: Task[]): Outcome => ({
  ...outcome,
  next: [...(outcome.next ?? []), ...tasks],
});

/** The groups as their lookups stand now, less those that are held or whose lookups fail. */
export async function settleNow(
  { engine, run, rule, tally, part }: Turn,
  groups: Group[],
): Promise<{ groupSets: GroupSet[]; failedGroups: GroupFailure[] }> {
  if (part) return { groupSets: [part], failedGroups: [] };
  const { groupSets, failures } = await settleGroups(
    engine.database,
    rule,
    run.now,
    unheld(groups, tally.held),
  );
  return { groupSets, failedGroups: failures };
}

/** What a batch did in its transaction, and whatever else it has to tell. */
export interface Effect extends Outcome {
  /** The policy's rows that it finished. */
  rows?: Counts;
  /** Those that it leaves to jobs of their own. */
  booked?: Counts;
  /** What its statements were meant to do to the user's tables. */
  intent?: Intent;
  afterCommit?: AfterCommit;
  /** How many of `rows` it deleted by other means than a statement on them. */
  removed?: number;
  /** It has made calls, after `auditAhead`, so the guard may no longer roll it back. */
  hasCalled?: boolean;
  resources?: ResourceCounts;
  counts?: Record<string, number>;
  /** How much it did, where that is not its rows. */
  size?: number;
}
