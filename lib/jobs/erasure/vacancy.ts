import { type SQL, sql } from "drizzle-orm";
import type { Transaction } from "../../postgres/client/database.ts";
import { aliased } from "../../postgres/sql.ts";
import { isAsked } from "../../rule/erasure/person.ts";
import { inWholeCopies, readCopies } from "../../saved/copies.ts";
import { vacant } from "./marks.ts";
import { markKey } from "./purge.ts";
import type { Tracing } from "./trails.ts";

/* A request can stay open long after the person's row has gone, and by then the key may have been given to somebody else. */

const finds = async (tx: Transaction, from: SQL): Promise<boolean> =>
  (await tx.rows(sql`select from ${from} limit 1`)).length > 0;

/** For a request that stays open. It needs one snapshot, since a row that `restore` brings back is still the person's. */
export async function markIfVacant(tx: Transaction, tracing: Tracing): Promise<void> {
  const { table, catalog } = tracing.rule;
  const isTheirs = isAsked(table, [tracing.key]);
  if (await finds(tx, sql`${aliased(table)} where ${isTheirs}`)) return;
  for (const from of inWholeCopies(table, isTheirs, await readCopies(tx, catalog.within(tx))))
    if (await finds(tx, from)) return;
  await markKey(tx, tracing, vacant(table));
}

export const isKeyReused = (tx: Transaction, { rule: { table }, key, marks }: Tracing): Promise<boolean> =>
  finds(tx, sql`${aliased(table)} where ${isAsked(table, [key])} and ${marks.isGiven(vacant(table))}`);
