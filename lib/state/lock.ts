import { sql } from "drizzle-orm";
import type { Store } from "./types.ts";

/** Held until the transaction ends, so it dies with its worker and needs no session of its own. */
export async function takeLock(tx: Store, ...name: string[]): Promise<void> {
  await tx.execute(
    sql`select pg_advisory_xact_lock(hashtextextended(${["pg-retention", ...name].join(" ")}::text, 0))`,
  );
}
