import { and, inArray, sql } from "drizzle-orm";
import { cleanupLog, jobs } from "./schema.ts";
import type { Store } from "./types.ts";

export interface LogFilter {
  sinceSeconds: number;
  /** Default: all. */
  policies?: string[];
  tenant?: string;
}

/** The sum of all cleanups, of one policy's or of one tenant's. */
export type LogTotal = {
  rows: number;
  cleanups: number;
  failures: number;
  durationMs: number;
} & ({ by: "all"; name: null } | { by: "policy" | "tenant"; name: string });

/**
 * A cleanup is one policy's work on one group in one run. An error that a retry or a redrive has since
 * made good does not count against it. Those with most failures come first, then those with most rows.
 */
export async function readTotals(store: Store, filter: LogFilter): Promise<LogTotal[]> {
  const logged = and(
    sql`${cleanupLog.loggedAt} >= now() - make_interval(secs => ${String(filter.sinceSeconds)}::text::float8)`,
    filter.policies?.length ? inArray(cleanupLog.policy, filter.policies) : undefined,
  );
  return await store.execute<LogTotal>(sql`
    with cleanups as (
      select ${cleanupLog.policy}, max(${cleanupLog.tenant}) as tenant,
        sum(${cleanupLog.rows}) as rows, sum(${cleanupLog.durationMs}) as duration_ms,
        bool_or(${cleanupLog.error} is not null and not exists (
          select from ${jobs}
          where ${jobs.id} = ${cleanupLog.jobId} and ${jobs.status} in ('done', 'replaced'))) as failed
      from ${cleanupLog}
      where ${logged}
      group by ${cleanupLog.runId}, ${cleanupLog.policy}, ${cleanupLog.group}
    )
    select
      case when grouping(policy) = 0 then 'policy' when grouping(tenant) = 0 then 'tenant' else 'all' end as by,
      coalesce(policy, tenant) as name,
      coalesce(sum(rows), 0) as rows,
      count(*) as cleanups,
      count(*) filter (where failed) as failures,
      coalesce(sum(duration_ms), 0) as "durationMs"
    from cleanups
    where ${filter.tenant === undefined ? sql`true` : sql`tenant = ${filter.tenant}`}
    group by grouping sets ((), policy, tenant)
    having grouping(tenant) = 1 or tenant is not null
    order by failures desc, rows desc, name`);
}
