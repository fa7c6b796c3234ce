import { setImmediate as nextTurn } from "node:timers/promises";
import type { PendingQuery, ReservedSql, Row } from "postgres";
import { RetentionError } from "../../core/errors.ts";
import type { Watch } from "./watch.ts";

/**
 * One connection, on which statements that are made without waiting for each other travel together, in the order
 * made. PostgreSQL skips the rest of such a trip after an error, so none can run without the BEGIN ahead of it.
 */
export interface Pipeline {
  send(statement: Statement): Promise<unknown[]>;
  /** Goes ahead of the next statement, or of the commit. */
  queue(statement: Statement): void;
  /** After an error nothing more is sent until this has been. Without a savepoint it ends the transaction. */
  rollback(savepoint?: string): Promise<void>;
  commit(): Promise<void>;
  /** How much of the time so far went in round trips, going by the quickest. */
  networkMs(): number;
}

export interface Statement {
  text: string;
  parameters?: unknown[];
  /** Its rows are arrays, and not objects. */
  asValues?: boolean;
  isSavepoint?: boolean;
}

/** `opening` begins a transaction. If it is `autocommit`, each trip is a transaction of its own. */
export function pipelineOn(
  connection: ReservedSql,
  watch: Watch,
  opening: string[],
  { autocommit = false },
): Pipeline {
  let waiting: Statement[] = [];
  let [next, previous]: [Promise<unknown[][]> | undefined, Promise<unknown>] = [undefined, Promise.resolve()];
  let [isOpen, trips, quickestMs] = [false, 0, Infinity];
  let failure: unknown;

  async function travel(statements: Statement[], signal?: AbortSignal): Promise<unknown[][]> {
    const started = performance.now();
    // A batch is a query, which the driver's types leave out.
    const trip = connection.batch(
      statements.map((each) => queryOf(connection, each)),
    ) as unknown as PendingQuery<unknown[][]>;
    const results = await watch.during(signal ? trip.signal(signal) : trip);
    [trips, quickestMs] = [trips + 1, Math.min(quickestMs, performance.now() - started)];
    return results;
  }

  async function depart(): Promise<unknown[][]> {
    await Promise.all([previous, nextTurn()]);
    const [before, statements, after] = [isOpen ? [] : opening, waiting, autocommit ? ["commit"] : []];
    [waiting, next] = [[], undefined];
    if (failure) throw failure;
    isOpen = !autocommit;
    try {
      const results = await travel([...before.map(plain), ...statements, ...after.map(plain)], watch.signal);
      return results.slice(before.length);
    } catch (error) {
      if (autocommit) await travel([plain("rollback")]).catch(() => Promise.reject(error));
      else failure = error;
      throw error;
    }
  }

  async function end(text: string, before: Statement[] = []): Promise<void> {
    failure = new RetentionError("permanent", "The transaction has ended.");
    if (isOpen) await travel([...before, plain(text)]);
  }

  async function send(statement: Statement): Promise<unknown[]> {
    const index = waiting.push(statement) - 1;
    next ??= depart();
    previous = Promise.allSettled([next]);
    return (await next)[index] ?? [];
  }

  return {
    send,
    queue: (statement) => void ((autocommit && statement.isSavepoint) || waiting.push(statement)),
    async rollback(savepoint) {
      await previous;
      if (!savepoint) return end("rollback");
      const unsent = waiting.findIndex(({ text }) => text === `savepoint ${savepoint}`);
      if (unsent >= 0) waiting.length = unsent;
      if (autocommit || unsent >= 0) return;
      await travel([plain(`rollback to ${savepoint}`)]);
      failure = undefined;
    },
    async commit() {
      await previous;
      if (failure) throw failure;
      const unsent = waiting.filter(({ isSavepoint }) => !isSavepoint);
      if (unsent.length > 0 && !isOpen) await send(plain("select"));
      await end("commit", isOpen ? waiting : []);
    },
    networkMs: () => (trips > 1 ? trips * quickestMs : 0),
  };
}

const plain = (text: string): Statement => ({ text });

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

function queryOf(
  connection: ReservedSql,
  { text, parameters = [], asValues }: Statement,
): PendingQuery<Row[]> {
  const values = parameters.map((value) => connection.typed(value === null ? null : String(value), UNKNOWN));
  // The extended protocol takes one statement only, whatever a policy's SQL holds.
  const query = connection
    .unsafe<Row[]>(text, values, { prepare: false, simple: false })
    .parsers(parserFor)
    .transform(false);
  if (asValues) query.values();
  return query;
}
