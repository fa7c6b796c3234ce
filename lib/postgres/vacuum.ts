import { sql } from "drizzle-orm";
import type { Table } from "./catalog/catalog.ts";
import type { Database, Transaction } from "./client/database.ts";
import { qualified, texts } from "./sql.ts";

/** A table, partition or inheritance child that holds rows. */
export interface Heap {
  schema: string;
  name: string;
  /** Without the right, VACUUM passes over a table and still succeeds. */
  mayVacuum: boolean;
}

export const heapsOf = (tx: Transaction, { oid, descendants }: Table): Promise<Heap[]> =>
  tx.rows(sql`
    select nspname as schema, relname as name,
      pg_has_role(relowner, 'USAGE')
        or pg_has_role((select datdba from pg_database where datname = current_database()), 'USAGE')
        or case when current_setting('server_version_num')::int >= 170000
          then has_table_privilege(c.oid, 'MAINTAIN') else false end as "mayVacuum"
    from pg_class c join pg_namespace n on n.oid = relnamespace
    where c.oid = any(${texts([oid, ...descendants])}::oid[]) and relkind = 'r'
    order by c.oid`);

const LONGEST_VACUUM_MS = 86_400_000;

/** Throws where another vacuum or a change of schema has the table. It never waits for a lock, nor truncates. */
export function vacuum(database: Database, heap: Heap, label: string): Promise<void> {
  return database.transaction(
    async (tx) => {
      // SKIP_LOCKED alone would not tell us that it had skipped.
      await tx.affect(sql`lock table only ${qualified(heap)} in share update exclusive mode nowait`);
      // VACUUM cannot run in a transaction, so we step out of this one and begin another for the driver to end.
      await tx.affect(sql`commit`);
      await tx.affect(
        sql`${sql.raw(commentOf(label))} vacuum (analyze, truncate false, skip_locked) ${qualified(heap)}`,
      );
      await tx.affect(sql`begin`);
    },
    { statementTimeoutMs: LONGEST_VACUUM_MS },
  );
}

const commentOf = (label: string): string => `/* pg-retention ${label} */`;

/** A vacuum has no timeout, and a proxy may pass on no cancellation. So the server is asked directly. */
export async function cancelVacuum(tx: Transaction, label: string): Promise<void> {
  await tx.affect(sql`select pg_cancel_backend(pid) from pg_stat_activity
    where state = 'active' and usename = current_user and starts_with(query, ${commentOf(label)})`);
}
