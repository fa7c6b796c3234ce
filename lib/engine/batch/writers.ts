import { sql } from "drizzle-orm";
import type { Limits } from "../../core/limits.ts";
import { mustStop, wait } from "../../core/limits.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { integer, texts } from "../../postgres/sql.ts";
import { keylessTables } from "../../rule/family/watch.ts";
import type { Rule } from "../../rule/rule.ts";

/*
 * A foreign key makes a batch meet a protection that has not committed yet, because the writer holds a lock on the row that
 * it refers to. Without a key there is no such lock. So a batch first waits for the transactions that have already written
 * to those tables. It blocks no new writer, and holds no row meanwhile.
 */

const LONGEST_WAIT_MS = 5_000;
const LOOK_EVERY_MS = 10;
/** An advisory lock that batches share, so that they do not wait for each other. */
const BATCH_MARK = 1_919_251_557;

/** Returns the name of a table whose writer is still open when the wait is over. */
export async function outwaitWriters(
  tx: Transaction,
  rule: Rule,
  limits: Limits,
): Promise<string | undefined> {
  const tables = keylessTables(rule).flatMap(({ oid, descendants = [] }) => [oid, ...descendants]);
  if (tables.length === 0) return undefined;
  const look = (): Promise<{ id: string; table: string }[]> =>
    tx.rows(sql`
      with _locks as materialized (
        select * from pg_locks where database = (select oid from pg_database where datname = current_database()))
      select virtualtransaction as id, relation::regclass::text as table from _locks
      where mode = 'RowExclusiveLock' and granted and relation = any(${texts(tables)}::oid[])
        and virtualtransaction not in (
          select virtualtransaction from _locks where locktype = 'advisory' and objid = ${integer(BATCH_MARK)})`);

  const [, first] = await Promise.all([
    tx.affect(sql`select pg_try_advisory_xact_lock_shared(${integer(BATCH_MARK)})`),
    look(),
  ]);
  const earlier = new Set(first.map(({ id }) => id));
  const until = performance.now() + LONGEST_WAIT_MS;
  let open = first;
  while (open.length > 0 && performance.now() < until && !mustStop(limits)) {
    await wait(LOOK_EVERY_MS, limits);
    open = (await look()).filter(({ id }) => earlier.has(id));
  }
  return open[0]?.table;
}
