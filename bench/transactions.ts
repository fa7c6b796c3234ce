import type { Sql } from "postgres";

/** Each line starts with its time, its backend and its virtual transaction id. */
export const LOG_SETTINGS = { log_line_prefix: "%n %p %v " };

const ENTRY = /^([\d.]+) (\d+) \d+\/(\d+) LOG: {2}duration: ([\d.]+) ms$/gm;

/** The ms of each transaction that `work` opens on new connections to the database `copy`, by the server's log. */
export async function transactionsOf(admin: Sql, work: () => Promise<unknown>): Promise<number[]> {
  const [before] = await admin`select size from pg_stat_file('../log')`;
  await admin`alter database copy set log_duration = on`;
  await work();
  await admin`alter database copy reset log_duration`;
  const [log] = await admin`select pg_read_file('../log', ${before?.size}, 1e9::bigint) as text`;

  const began = new Map<string | undefined, number>();
  const durations: number[] = [];
  for (const [, time, backend, transaction, ms] of String(log?.text).matchAll(ENTRY)) {
    const now = 1000 * Number(time);
    const start = began.get(backend) ?? now - Number(ms);
    began.set(backend, start);
    // The statement that ends a transaction is logged outside it.
    if (transaction !== "0") continue;
    durations.push(now - start);
    began.delete(backend);
  }
  return durations;
}
