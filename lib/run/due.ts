import { sql } from "drizzle-orm";
import type { RunRequest } from "../core/results.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";
import { nextDue, scheduleOf } from "../policy/values/schedule.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { text, texts } from "../postgres/sql.ts";
import { iso } from "../state/past-runs.ts";
import { cleanupLog, runPolicies, runs } from "../state/schema.ts";
import { closedWindow, heedsWindow } from "./window.ts";

/** A run that has done nothing for so long has died. */
const IDLE = "1 hour";

/** Those whose time has come since their last full run began, and which are not still running. */
export async function duePolicies(
  tx: Transaction,
  file: PolicyFile,
  policies: Policy[],
  request: RunRequest,
): Promise<Policy[]> {
  // A run that found its window closed never began, and has no fingerprint. Nor did one that was refused.
  const runsOfPolicies = await tx.rows<{
    policy: string;
    startedAt: string;
    isRunning: boolean;
    now: string;
  }>(sql`
    select policy, ${iso(sql`last.started_at`)} as "startedAt", ${iso(sql`now()`)} as now,
      finished_at is null and now() - ${text(IDLE)}::interval < greatest(last.active_at, (
        select max(logged_at) from ${cleanupLog} as log where log.run_id = last.run_id and log.policy = wanted.policy)) as "isRunning"
    from unnest(${texts(policies.map(({ name }) => name))}) as wanted (policy), lateral (
      select run_id, run.started_at, part.started_at as active_at, finished_at
      from ${runPolicies} as part join ${runs} as run on run.id = run_id
      where part.policy = wanted.policy and group_key is null and tenant is null
        and (fingerprint <> '' or status <> 'behind') and status <> 'refused'
      order by part.started_at desc limit 1) as last`);

  return policies.filter((policy) => {
    if (!request.ignoreWindow && heedsWindow(request, policy) && closedWindow(file, policy)) return false;
    const last = runsOfPolicies.find((each) => each.policy === policy.name);
    if (!last) return true;
    return !last.isRunning && (nextDue(scheduleOf(file, policy), last.startedAt) ?? "never") <= last.now;
  });
}
