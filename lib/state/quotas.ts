import { sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";
import { quotas } from "./schema.ts";

/** Books the next free turn, among all workers everywhere, and returns the milliseconds until it comes. */
export async function bookTurn(tx: Transaction, service: string, spacingMs: number): Promise<number> {
  const spacing = sql`${spacingMs}::float8 * interval '1 millisecond'`;
  const [turn] = await tx.rows<{ wait: number }>(sql`
    insert into ${quotas} (service, next_at) values (${service}, clock_timestamp() + ${spacing})
    on conflict (service) do update set next_at = greatest(quotas.next_at, clock_timestamp()) + ${spacing}
    returning 1000 * extract(epoch from next_at - ${spacing} - clock_timestamp()) as wait`);
  return Math.max(0, turn?.wait ?? 0);
}
