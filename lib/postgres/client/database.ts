import { type SQL, sql } from "drizzle-orm";
import { PgDialect } from "drizzle-orm/pg-core";
import { drizzle, type PgRemoteDatabase } from "drizzle-orm/pg-proxy";
import type { Sql } from "postgres";
import { RetentionError } from "../../core/errors.ts";
import { searchPathSetting } from "./connection-schema.ts";
import { translate } from "./errors.ts";
import type { Pipeline, Statement } from "./pipeline.ts";
import { pipelineOn } from "./pipeline.ts";
import { watchServer } from "./watch.ts";

/**
 * One open transaction: drizzle's query builders, and some helpers. Statements that are made at once share a round trip, in which
 * those of `rows` and `affect` go ahead of the builders'.
 */
export interface Transaction extends PgRemoteDatabase {
  rows<Row>(query: SQL): Promise<Row[]>;
  /** Runs a statement and returns how many rows it changed. */
  affect(query: SQL): Promise<number>;
  /** Sends a statement with the next round trip, which may be the commit's. */
  later(query: SQL): void;
  /** Undoes `work` if it throws, and leaves the transaction usable. */
  savepoint<T>(work: (tx: Transaction) => Promise<T>): Promise<T>;
  /** Undoes the transaction or the savepoint without an error. It takes no statement after that. */
  rollback(): Promise<void>;
  /** About how much of its time so far went in round trips. */
  networkMs(): number;
  /** By which the database is reached. */
  host: string;
}

/** For reads and our own tables. A batch sets a far shorter one. */
export const LOCK_TIMEOUT_MS = 10_000;

export interface TransactionOptions {
  readOnly?: boolean;
  /** Nothing needs to hold its statements together, so each round trip commits by itself and none is spent on that. */
  autocommit?: boolean;
  /** REPEATABLE READ, and not READ COMMITTED. */
  repeatable?: boolean;
  /** An IANA name. Default: UTC. */
  timezone?: string;
  lockTimeoutMs?: number;
  statementTimeoutMs?: number;
  /** It visits rows that were just found. Told that those are cheap to fetch, the planner scans no table. */
  revisits?: boolean;
  /** Cancels the statement under way, and every later one. */
  cancel?: AbortSignal;
  /** Once this is true, the server has only a few seconds for each answer. */
  isHurried?(): boolean;
}

export const STATEMENT_TIMEOUT_MS = 600_000;

/** Every query runs in a transaction that brings its own settings, so that a pooler changes nothing. */
export interface Database {
  /** Throws only `RetentionError`s, or what `work` throws of its own. */
  transaction<T>(work: (tx: Transaction) => Promise<T>, options?: TransactionOptions): Promise<T>;
}

/** Uses `client` without altering it: its parsers and transforms are set aside query by query. */
export function databaseOn(client: Sql): Database {
  const host = client.options.host.join().toLowerCase();
  return {
    async transaction<T>(
      work: (tx: Transaction) => Promise<T>,
      options: TransactionOptions = {},
    ): Promise<T> {
      const { statementTimeoutMs = STATEMENT_TIMEOUT_MS, cancel, isHurried } = options;
      const watch = watchServer(statementTimeoutMs, cancel, isHurried);
      const opening = [...openingOf(options), ...searchPathSetting(client)];
      const done = watch
        .during(client.reserve().signal(watch.signal))
        .then((connection) =>
          runOn(pipelineOn(connection, watch, opening, options), host, work).finally(() =>
            connection.release(),
          ),
        );
      try {
        return await Promise.race([done, watch.silence]);
      } catch (error) {
        throw translate(error);
      } finally {
        watch.end();
      }
    },
  };
}

/** The same database, on which every transaction has these options unless it says otherwise. */
export const withOptions = (database: Database, defaults: TransactionOptions): Database => ({
  transaction: (work, options) => database.transaction(work, { ...defaults, ...options }),
});

export const autocommit = <T>(database: Database, work: (tx: Transaction) => Promise<T>): Promise<T> =>
  database.transaction(work, { autocommit: true });

/** For code that opens transactions, run inside one: each becomes a savepoint. */
export const inside = (tx: Transaction): Database => ({
  transaction: (work) => tx.savepoint(work),
});

/** For the rest of the transaction. */
export async function setLockTimeout(tx: Transaction, milliseconds: number): Promise<void> {
  await tx.affect(sql`select set_config('lock_timeout', ${String(milliseconds)}, true)`);
}

const DIALECT = new PgDialect();

function render(query: SQL): Statement {
  const { sql: text, params: parameters } = DIALECT.sqlToQuery(query);
  return { text, parameters };
}

function openingOf(options: TransactionOptions): string[] {
  const { lockTimeoutMs = LOCK_TIMEOUT_MS, statementTimeoutMs = STATEMENT_TIMEOUT_MS } = options;
  const settings = Object.entries({
    lock_timeout: lockTimeoutMs,
    statement_timeout: statementTimeoutMs,
    idle_in_transaction_session_timeout: "60s",
    row_security: "off",
    jit: "off",
    ...(options.revisits && { random_page_cost: 0.1 }),
    timezone: options.timezone ?? "UTC",
    datestyle: "ISO, YMD",
    intervalstyle: "iso_8601",
    extra_float_digits: 3,
  }).map(([name, value]) => `set_config('${name}', '${value}', true)`);
  return [
    `begin isolation level ${options.repeatable ? "repeatable read" : "read committed"}${options.readOnly ? " read only" : ""}`,
    `select ${settings.join(", ")},
      case when current_setting('transaction_timeout', true) <> '0' then set_config('transaction_timeout', '0', true) end`,
  ];
}

/** Runs `work` as the whole transaction, or as a savepoint in it. */
async function runOn<T>(
  pipeline: Pipeline,
  host: string,
  work: (tx: Transaction) => Promise<T>,
  savepoint?: string,
): Promise<T> {
  let [isOver, savepoints] = [false, 0];
  const orm = drizzle(async (text, parameters, method) => {
    if (isOver) throw new RetentionError("permanent", "The transaction has ended.");
    return { rows: await pipeline.send({ text, parameters, asValues: method === "all" }) };
  });
  const execute = (query: SQL): Promise<unknown> =>
    orm.execute(query).catch((error: unknown) => Promise.reject(translate(error)));
  const tx: Transaction = Object.assign(orm, {
    rows: <Row>(query: SQL) => execute(query) as Promise<Row[]>,
    affect: async (query: SQL) => ((await execute(query)) as { count: number }).count,
    later: (query: SQL) => pipeline.queue(render(query)),
    savepoint: <Inner>(inner: (tx: Transaction) => Promise<Inner>) =>
      runOn(pipeline, host, inner, `${savepoint ?? "s"}_${savepoints++}`),
    rollback() {
      isOver = true;
      return pipeline.rollback(savepoint);
    },
    networkMs: pipeline.networkMs,
    host,
  });

  if (savepoint) pipeline.queue({ text: `savepoint ${savepoint}`, isSavepoint: true });
  try {
    const result = await work(tx);
    if (!isOver && !savepoint) await pipeline.commit();
    return result;
  } catch (error) {
    // If the rollback fails too, the first error says why.
    if (!isOver) await tx.rollback().catch(() => Promise.reject(error));
    throw error;
  } finally {
    isOver = true;
  }
}

/** Raises now what a deferred constraint would raise at the commit, when it would be too late. */
export async function checkConstraints(tx: Transaction): Promise<void> {
  await tx.affect(sql`set constraints all immediate`);
}
