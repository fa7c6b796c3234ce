import { sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";

/** Held until the transaction ends, so it dies with its worker and needs no session of its own. */
export async function takeLock(tx: Transaction, ...name: string[]): Promise<void> {
  await tx.affect(
    sql`select pg_advisory_xact_lock(hashtextextended(${["pg-retention", ...name].join(" ")}::text, 0))`,
  );
}
