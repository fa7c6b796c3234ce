import type { SQL } from "drizzle-orm";
import type { Limits } from "../core/limits.ts";
import type { Policy } from "../policy/types.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import type { Candidate } from "../postgres/rows.ts";
import type { GroupSet, Rule } from "../rule/rule.ts";
import type { NewJob } from "../state/jobs.ts";
import type { Run } from "../state/runs.ts";
import type { Budget } from "../state/schema.ts";
import type { RunPolicyId, Slice } from "../state/types.ts";
import type { Engine } from "./engine.ts";
import type { Ledger } from "./outside/plan.ts";
import type { Region } from "./sources/source.ts";
import type { Tally } from "./tally.ts";
import type { Task, Turn } from "./task.ts";

/* A job is a stored piece of one policy's work in one run. The engine does jobs of any kind, and names none. */

/** One attempt at one job. */
export interface Job {
  engine: Engine;
  run: Run;
  policy: Policy;
  id: RunPolicyId;
  jobId: number;
  limits: JobLimits;
  tally: Tally;
  /** The policy's rule, for the tables as they are defined now. */
  readRule(): Promise<Rule>;
  /** Work that must be done before the job's next task, if any is due. */
  choreDue?(turn: Turn): Task | undefined;
  /** What to do with a row whose family, or whose resources, are too much for one batch. */
  whenTooLarge?(large: LargeRow): Task;
  /** The guard and the cap were charged for its rows when the job was made. */
  isPrepaid?: boolean;
  /** Neither the cap nor `pace.pause` applies, since it finishes none of the policy's rows. */
  isUnpaced?: boolean;
  /** Records what a batch has counted, in that batch's transaction. */
  onBatch?(tx: Transaction, counts: Record<string, number>): void;
}

export interface JobLimits extends Limits {
  /** The deadline waits a little for the first batch. */
  atLeastOneBatch?: boolean;
  onProgress?(share: number): void;
}

export interface LargeRow {
  groupSet: GroupSet;
  row: Candidate;
  by: "family" | "resources";
  /** Where its resources have been too many before. */
  ledger?: Ledger;
}

/** All that the product knows about one kind of job. `jobs/index.ts` lists them. */
export interface JobKind<Own extends Slice = Slice> {
  /** These two are absent from a kind that only looks after the jobs of others. */
  takes?(slice: Slice): boolean;
  /** Hands the job's tasks to `work`, until the slice is done or `job.tally.stop` says why not. */
  do?(job: Job, slice: Own): Promise<void>;
  /** Before a policy's rows are counted: the share of its work that this kind takes, if any. `approved` are the
   * holds that an operator has released. It is absent where the guard is off or lifted. */
  plan?(engine: Engine, rule: Rule, run: Run, approved?: Budget[]): Promise<Share | undefined>;
  /** Gives `choreDue` for any job of the policy. */
  chores?(policy: Policy): Job["choreDue"];
  /** When the policy's other jobs are over: adds any jobs that follow them, and says whether it did. */
  addLast?(database: Database, run: Run, policy: Policy): Promise<boolean>;
  /** When all jobs are over: what this kind has to report, and to write when the policy ends. */
  review?(database: Database, run: Run, rule: Rule): Promise<Review>;
}

export interface Share {
  /** Jobs that go before those for rows, and after them. */
  before: NewJob[];
  after?: NewJob[];
  /** No jobs for rows are needed beside these. */
  isEverything?: boolean;
  /** What the guard makes of this share. */
  budgets?: Budget[];
  /** A lookup has switched the policy off. */
  isOff?: boolean;
  /** The policy's jobs must be done one at a time, in order. */
  isSequential?: boolean;
  /** True of the rows that still have to be counted, and about how many the others are. */
  uncounted?: { narrowing?: SQL; rows: number };
  /** The part of the table that is left to the jobs for rows. */
  region?: Region;
}

export interface Review {
  /** This kind had to leave work for a later run. */
  isBehind?: boolean;
  error?: string;
  settle?(tx: Transaction): Promise<unknown>;
}
