import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";
import { ALWAYS } from "../postgres/sql.ts";
import { DATABASE_BUDGET } from "./budgets.ts";
import type { Budget } from "./schema.ts";
import { databases } from "./schema.ts";

/*
 * A copy of a database has rows that name the original's objects, and a copy of this schema. So each database in which outside
 * work may be done is on record, by its cluster, its oid and the host by which it is reached.
 */

/**
 * A hosted server may deny `pg_control_system`, and PostgreSQL checks that right even in a branch that is not taken. So the call
 * is made by `ts_stat`, which runs a query that it is given as text.
 */
const SYSTEM_IDENTIFIER = sql`case when has_function_privilege('pg_control_system()', 'EXECUTE')
  then (select word from ts_stat('select system_identifier::text::tsvector from pg_control_system()')) end`;

const identityOf = (host: string): SQL =>
  sql`concat_ws(' ', ${SYSTEM_IDENTIFIER}, (select oid from pg_database where datname = current_database()), ${host}::text)`;

const accepting = (host: string, condition: SQL): SQL =>
  sql`insert into ${databases} (identity) select ${identityOf(host)} where ${condition} on conflict do nothing`;

const IS_FIRST = sql`not exists (select from ${databases})`;

export const acceptIfFirst = (tx: Transaction): Promise<number> => tx.affect(accepting(tx.host, IS_FIRST));

export const acceptDatabase = (tx: Transaction): Promise<number> => tx.affect(accepting(tx.host, ALWAYS));

export async function isAccepted(tx: Transaction): Promise<boolean> {
  const found = await tx.rows(
    sql`select where ${IS_FIRST} or exists (select from ${databases} where identity = ${identityOf(tx.host)})`,
  );
  return found.length > 0;
}

export const UNKNOWN_DATABASE: Budget = {
  group: DATABASE_BUDGET,
  matched: 1,
  size: 0,
  allowed: 0,
  spent: 0,
  held: true,
};
