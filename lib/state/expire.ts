import { type SQL, sql } from "drizzle-orm";
import type { Transaction } from "../postgres/client/database.ts";
import { runs } from "./schema.ts";

/** Well beyond the 14 days for which a dead job can wait for its redrive. */
export const LOG_DAYS = 90;

/** Removes some old runs with their jobs and log, and returns how many. `isNeeded` is given a run's id. */
export const expireRuns = (tx: Transaction, isNeeded: (runId: SQL) => SQL): Promise<number> =>
  tx.affect(sql`
    delete from ${runs} where id in (
      select id from ${runs} as run
      where started_at < now() - make_interval(days => ${LOG_DAYS}) and not ${isNeeded(sql`run.id`)}
      order by started_at limit 100 for update skip locked)`);
