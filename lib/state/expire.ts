import { sql } from "drizzle-orm";
import { sum } from "../core/lists.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { asideTables, runs, undoChanges, undoRows } from "./schema.ts";

/** Well beyond the 14 days for which a dead job can wait for its redrive. */
const HISTORY = "90 days";

/** Removes some expired undo records, and some old runs with their jobs and log. True if there may be more. */
export async function expireSome(tx: Transaction): Promise<boolean> {
  const changes = tx.affect(sql`
    with expired as (
      select id from ${undoChanges} where expires_at < now() order by expires_at limit 10 for update skip locked
    ), emptied as (
      delete from ${undoRows} where change_id in (table expired)
    )
    delete from ${undoChanges} where id in (table expired)`);
  const old = tx.affect(sql`
    delete from ${runs} where id in (
      select id from ${runs} as run
      where started_at < now() - ${HISTORY}::text::interval
        and not exists (select from ${undoChanges} where run_id = run.id)
        and not exists (select from ${asideTables} where run_id = run.id)
      order by started_at limit 100 for update skip locked)`);
  return sum(await Promise.all([changes, old])) > 0;
}
