import { type SQL, sql } from "drizzle-orm";
import { drizzle, type PgRemoteDatabase } from "drizzle-orm/pg-proxy";
import type { Sql, TransactionSql } from "postgres";
import { translate } from "./errors.ts";
import { type Watch, watchServer } from "./watch.ts";

/** One open transaction: drizzle's query builders, and three helpers. */
export interface Transaction extends PgRemoteDatabase {
  rows<Row>(query: SQL): Promise<Row[]>;
  /** Runs a statement and returns how many rows it changed. */
  affect(query: SQL): Promise<number>;
  /** Undoes `work` if it throws, and leaves the transaction usable. */
  savepoint<T>(work: (tx: Transaction) => Promise<T>): Promise<T>;
  /** Undoes the transaction or the savepoint without an error. It takes no statement after that. */
  rollback(): Promise<void>;
}

/** For reads and our own tables. A batch sets a far shorter one. */
export const LOCK_TIMEOUT_MS = 10_000;

export interface TransactionOptions {
  readOnly?: boolean;
  lockTimeoutMs?: number;
  statementTimeoutMs?: number;
  /** It visits rows that were just found. Told that those are cheap to fetch, the planner scans no table. */
  revisits?: boolean;
  /** Cancels the statement under way, and every later one. */
  cancel?: AbortSignal;
  /** Once this is true, the server has only a few seconds for each answer. */
  isHurried?(): boolean;
}

const STATEMENT_TIMEOUT_MS = 600_000;

/** Every query runs in a transaction that brings its own settings, so that a pooler changes nothing. */
export interface Database {
  /** Throws only `RetentionError`s, or what `work` throws of its own. */
  transaction<T>(work: (tx: Transaction) => Promise<T>, options?: TransactionOptions): Promise<T>;
}

/** Uses `client` without altering it: its parsers and transforms are set aside query by query. */
export function databaseOn(client: Sql): Database {
  return {
    async transaction<T>(
      work: (tx: Transaction) => Promise<T>,
      options: TransactionOptions = {},
    ): Promise<T> {
      const mode = `isolation level read committed ${options.readOnly ? "read only" : ""}`;
      const { statementTimeoutMs = STATEMENT_TIMEOUT_MS, cancel, isHurried } = options;
      const watch = watchServer(statementTimeoutMs, cancel, isHurried);
      const done = watch.around<TransactionSql, T>(
        (body) => client.begin(mode, body).signal(watch.signal),
        async (connection) => {
          await watch.during(connection.unsafe(settings(options)).signal(watch.signal));
          return work(transactionOn(connection, watch));
        },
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

/** For code that opens transactions, run inside one: each becomes a savepoint. */
export const inside = (tx: Transaction): Database => ({ transaction: (work) => tx.savepoint(work) });

/** For the rest of the transaction. */
export async function setLockTimeout(tx: Transaction, milliseconds: number): Promise<void> {
  await tx.affect(sql`select set_config('lock_timeout', ${String(milliseconds)}, true)`);
}

function settings({
  lockTimeoutMs = LOCK_TIMEOUT_MS,
  statementTimeoutMs = STATEMENT_TIMEOUT_MS,
  revisits,
}: TransactionOptions): string {
  return `
    set local lock_timeout = ${lockTimeoutMs};
    set local statement_timeout = ${statementTimeoutMs};
    set local idle_in_transaction_session_timeout = '60s';
    set local row_security = off;
    set local jit = off;
    ${revisits ? "set local random_page_cost = 0.1;" : ""}
    set local timezone = 'UTC';
    set local datestyle = 'ISO, YMD';
    set local intervalstyle = 'iso_8601';
    set local extra_float_digits = 3;
    select set_config('transaction_timeout', '0', true) where current_setting('transaction_timeout', true) <> '0'`;
}

const isTrue = (text: string): boolean => text === "t";

/** By type id. Whatever else comes back stays text; so must keys, which are cast in the query. */
const PARSERS: Record<number, (text: string) => unknown> = {
  16: isTrue,
  20: Number,
  21: Number,
  23: Number,
  114: JSON.parse,
  701: Number,
  1700: Number,
  3802: JSON.parse,
};
const parserFor = (column: { type: number }) => PARSERS[column.type] ?? null;

/** As text of this type, a value is read by the server alone: no serialiser, and no round trip to ask. */
const UNKNOWN = 705;

function transactionOn(connection: TransactionSql, watch: Watch): Transaction {
  const asText = (value: unknown) => connection.typed(value === null ? null : String(value), UNKNOWN);
  const orm = drizzle(async (text, parameters, method) => {
    // The extended protocol takes one statement only, whatever a policy's SQL holds.
    const options = { prepare: false, simple: false };
    const query = connection
      .unsafe(text, parameters.map(asText), options)
      .parsers(parserFor)
      .transform(false)
      .signal(watch.signal);
    return { rows: await watch.during<unknown[]>(method === "all" ? query.values() : query) };
  });
  const execute = (query: SQL): Promise<unknown> =>
    orm.execute(query).catch((error: unknown) => Promise.reject(translate(error)));

  return Object.assign(orm, {
    rows: <Row>(query: SQL) => execute(query) as Promise<Row[]>,
    affect: async (query: SQL) => ((await execute(query)) as { count: number }).count,
    savepoint: <T>(work: (tx: Transaction) => Promise<T>) =>
      watch.around<TransactionSql, T>(
        (body) => connection.savepoint(body),
        (inner) => work(transactionOn(inner, watch)),
      ),
    rollback: () => watch.during(connection.rollback()),
  });
}

/** Raises now what a deferred constraint would raise at the commit, when it would be too late. */
export async function checkConstraints(tx: Transaction): Promise<void> {
  await tx.affect(sql`set constraints all immediate`);
}
