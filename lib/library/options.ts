import type { Sql } from "postgres";
import type { RetentionConfig } from "../actions/index.ts";
import type { Handlers } from "../core/handlers.ts";
import type { RunEvent } from "../core/results.ts";

export interface DatabaseOptions {
  /**
   * A connection string, or your own postgres.js client, which is left open and as it was.
   * Default: `DATABASE_URL`, then the `PG*` variables.
   */
  // biome-ignore lint/suspicious/noExplicitAny: a client with any custom types will do, and `Sql` is invariant in them.
  database?: string | Sql<any>;
}

export interface PolicyOptions extends DatabaseOptions {
  /** The path of a policy file, or the same thing as an object. Default: `retention.yaml`. */
  config?: string | RetentionConfig;
  /** Default: all. */
  policies?: string[];
  /** What `call`, `notice` and `handOff` call, by name. */
  handlers?: Handlers;
}

export interface ScopeOptions extends PolicyOptions {
  /** One value of the `groupBy` column. Needs exactly one policy, grouped by one column. */
  group?: string | number | bigint;
  /** Policies without `tenant` are skipped. */
  tenant?: string | number | bigint;
}

export interface PlanOptions extends ScopeOptions {
  /** Only this row of the policies' table. A key of several columns is a JSON array, as text. */
  key?: string | number | bigint;
  /** As if the clock stood there: a date, or ISO 8601 text, which without an offset is in UTC. */
  at?: Date | string;
  /** Looks through the whole database: with `key` for that person's values, and otherwise for orphans. */
  search?: boolean;
}

export interface WorkOptions extends PolicyOptions {
  /** A date, or epoch milliseconds. The batch under way then is finished, and the next call carries on. */
  deadline?: Date | number;
  /** Stops the run as the deadline does. */
  signal?: AbortSignal;
  /** Jobs worked on at once, each on one connection. Default: 2. */
  workers?: number;
  /** Works outside the schedule's window too. */
  ignoreWindow?: boolean;
  onEvent?(event: RunEvent): void;
}

export interface RunOptions extends ScopeOptions, WorkOptions {
  /** What started the run, for the log. Default: `library`. */
  trigger?: string;
  /** Lifts the guard for this run. */
  approve?: boolean;
  /** Gives every policy a share of the time until the deadline, in place of the file's order. */
  shareTime?: boolean;
  /** Only the policies whose scheduled time has come since their last full run began. */
  due?: boolean;
}
