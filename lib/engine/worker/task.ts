import type { RetentionError } from "../../core/errors.ts";
import type { Limits } from "../../core/limits.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import type { RowTrouble } from "../../postgres/client/errors.ts";
import type { Candidate } from "../../postgres/rows.ts";
import { type Group, groupId } from "../../rule/groups.ts";
import type { GroupSet, Rule } from "../../rule/rule.ts";
import { type GroupFailure, type SettledPace, settleGroups } from "../../rule/settle.ts";
import type { Run } from "../../state/runs.ts";
import type { JobStatus, RunPolicyId, Slice } from "../../state/types.ts";
import type { Engine } from "../engine.ts";
import type { Ledger } from "../outside/ledger.ts";
import type { Page } from "../outside/pages.ts";
import type { Round } from "../outside/rounds.ts";
import { unheld } from "../run/guard.ts";
import type { Found, Piece } from "../sources/source.ts";

/** The next thing for a job to do. It changes rows in at most one transaction. */
export type Task = {
  /** Where its rows are not the policy's own, but a part of one's family. */
  part?: GroupSet;
  /** How often a new child has made it fail. */
  retries?: number;
} /** Sweep or search these groups of a piece. */ & (
  | { kind: "piece"; piece: Piece; groups: Group[] }
  /** Drop a whole partition, if all its rows match. */
  | ({ kind: "partition"; tries?: number } & NonNullable<Piece["partition"]>)
  /** Search on, after the last row of the search before. */
  | { kind: "search"; piece: Piece; groupSet: GroupSet; after?: Found }
  /** Act on the first batch of these. `isSized`: they are one batch, which has been cut already. */
  | { kind: "rows"; rows: Found[]; isSized?: boolean; turns?: number }
  /** Read what the rows name outside the database. */
  | { kind: "plan"; rows: Found[]; groupSet: GroupSet; ledger?: Ledger }
  /** Make the first round's calls, for these of its rows. */
  | { kind: "calls"; rows: Found[]; groupSet: GroupSet; rounds: Round[]; ledger?: Ledger }
  /** Cut the next piece off one branch of the row's family. `since` is the job's progress when this round began. */
  | { kind: "apart"; row: Found; branch: number; after?: string; since: number; isTried?: boolean }
  /** Delete the next page of what one row names, or read that page, or with `mayList`, list it all. */
  | {
      kind: "page";
      rows: Found[];
      groupSet: GroupSet;
      ledger: Ledger;
      page?: Page;
      mayList: boolean;
      tries?: number;
    }
);

export type TaskOf<Kind extends Task["kind"]> = Extract<Task, { kind: Kind }>;

/** All that a task may know. It is read afresh for each, and no task changes it. */
export interface Turn {
  engine: Engine;
  run: Run;
  id: RunPolicyId;
  jobId: number;
  limits: Limits;
  rule: Rule;
  /** As the task has it, with its lookups read again. `rule` is then its rule. */
  part?: GroupSet;
  /** The job is for one row that is too large for a batch. */
  isLarge: boolean;
  /** How many of the job's batches have changed something. */
  progress: number;
  pace: SettledPace;
  /** The most rows for one batch. */
  batchRows: number;
  timeoutMs: number;
  /** A statement has met the application's locks, so rows are claimed one by one, skipping the busy. */
  contended: boolean;
  /** Budgets that ran out. */
  held: ReadonlySet<string>;
  /** The keys of rows that were locked, in this pass over the slice. */
  busy: Pick<ReadonlySet<string>, "has">;
  /** It is time to test a large row's whole family again. */
  isTestDue: boolean;
  /** The keys of rows that are not to be tried again. */
  failed: Pick<ReadonlySet<string>, "has">;
  /** Records what a batch has counted, in its transaction. */
  onBatch?(tx: Transaction, counts: Record<string, number>): Promise<void>;
}

/** What came of a task. */
export interface Outcome {
  /** To be done next, in this order. */
  next?: Task[];
  /** A transaction that committed. It finished `rows` of the policy's, and its `size` counts parts of one too. `ms` leaves out the network's delay. */
  batch?: { rows: number; size: number; ms: number; counts: Record<string, number> };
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
  /** When a large row's whole family is next to be tested, by `performance.now()`. */
  testAt?: number;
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
  { engine, run, rule, held, part }: Turn,
  groups: Group[],
): Promise<{ groupSets: GroupSet[]; failedGroups: GroupFailure[] }> {
  if (part) return { groupSets: [part], failedGroups: [] };
  const { groupSets, failures } = await settleGroups(engine.database, rule, run.now, unheld(groups, held));
  return { groupSets, failedGroups: failures };
}
