import { and, desc, eq, gt, inArray, isNotNull, isNull, type SQL, type SQLWrapper, sql } from "drizzle-orm";
import type { LoggedError, PastRun, Pause } from "../core/results.ts";
import { cleanupLog, pauses, runPolicies, runs } from "./schema.ts";
import type { RunPolicyId, Store } from "./types.ts";

export const iso = (moment: SQLWrapper): SQL<string> =>
  sql`to_char(${moment} at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')`;

const pastRun = {
  runId: runs.id,
  startedAt: iso(runs.startedAt).as("started"),
  trigger: runs.trigger,
  group: runs.group,
  tenant: runs.tenant,
};

export async function databaseTime(store: Store): Promise<string> {
  const [{ now }] = (await store.execute(sql`select ${iso(sql`now()`)} as now`)) as [{ now: string }];
  return now;
}

export function recentRuns(store: Store, policies: string[], limit: number): Promise<PastRun[]> {
  const withPolicy = store
    .select({ runId: runPolicies.runId })
    .from(runPolicies)
    .where(inArray(runPolicies.policy, policies));
  return store
    .select(pastRun)
    .from(runs)
    .where(inArray(runs.id, withPolicy))
    .orderBy(desc(runs.startedAt))
    .limit(limit);
}

/** The last run that was not confined to a group or a tenant. */
export async function lastFullRun(store: Store, policy: string): Promise<PastRun | undefined> {
  const [run] = await store
    .select(pastRun)
    .from(runPolicies)
    .innerJoin(runs, eq(runs.id, runPolicies.runId))
    .where(and(eq(runPolicies.policy, policy), isNull(runs.group), isNull(runs.tenant)))
    .orderBy(desc(runPolicies.startedAt))
    .limit(1);
  return run;
}

/** Scoped runs since `full` that were held or failed, and that no later run of their scope has followed. */
export async function troubledScopedRuns(
  store: Store,
  policy: string,
  full: PastRun | undefined,
  limit: number,
): Promise<PastRun[]> {
  const latest = store
    .selectDistinctOn([runs.group, runs.tenant], { runId: runs.id, status: runPolicies.status })
    .from(runPolicies)
    .innerJoin(runs, eq(runs.id, runPolicies.runId))
    .where(
      and(
        eq(runPolicies.policy, policy),
        isNotNull(sql`coalesce(${runs.group}, ${runs.tenant})`),
        full && gt(runPolicies.startedAt, sql`${full.startedAt}::text::timestamptz`),
      ),
    )
    .orderBy(runs.group, runs.tenant, desc(runPolicies.startedAt))
    .as("latest");
  return await store
    .select(pastRun)
    .from(latest)
    .innerJoin(runs, eq(runs.id, latest.runId))
    .where(inArray(latest.status, ["held", "failed", "refused"]))
    .orderBy(desc(runs.startedAt))
    .limit(limit);
}

/** The policies of a run that met an error of their own, as opposed to one in a job. */
export async function failedToStart(store: Store, runId: string): Promise<string[]> {
  const failed = await store
    .select({ policy: runPolicies.policy })
    .from(runPolicies)
    .where(and(eq(runPolicies.runId, runId), isNotNull(runPolicies.error)));
  return failed.map(({ policy }) => policy);
}

/** When a policy last finished a batch, or failed one, in a run. */
export async function lastActivity(
  store: Store,
  { runId, policy }: RunPolicyId,
): Promise<string | undefined> {
  const [last] = await store
    .select({ at: iso(cleanupLog.loggedAt) })
    .from(cleanupLog)
    .where(and(eq(cleanupLog.runId, runId), eq(cleanupLog.policy, policy)))
    .orderBy(desc(cleanupLog.loggedAt))
    .limit(1);
  return last?.at;
}

export async function lastError(store: Store, policy: string): Promise<LoggedError | undefined> {
  const [error] = await store
    .select({
      at: iso(cleanupLog.loggedAt),
      runId: cleanupLog.runId,
      message: sql<string>`${cleanupLog.error}`,
    })
    .from(cleanupLog)
    .where(and(eq(cleanupLog.policy, policy), isNotNull(cleanupLog.error)))
    .orderBy(desc(cleanupLog.loggedAt))
    .limit(1);
  return error;
}

export async function pauseOf(store: Store, policy: string): Promise<Pause | undefined> {
  const [pause] = await store
    .select({ since: iso(pauses.pausedAt), reason: pauses.reason })
    .from(pauses)
    .where(inArray(pauses.policy, [policy, "*"]))
    .orderBy(pauses.pausedAt)
    .limit(1);
  return pause;
}

/** Some run that is still on record has acted on a row. */
export async function hasEverActed(store: Store, policy: string): Promise<boolean> {
  const acted = await store
    .select({ runId: runPolicies.runId })
    .from(runPolicies)
    .where(and(eq(runPolicies.policy, policy), gt(runPolicies.rows, 0)))
    .limit(1);
  return acted.length > 0;
}
