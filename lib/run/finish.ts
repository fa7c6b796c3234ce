import { sql } from "drizzle-orm";
import { asFailure } from "../core/errors.ts";
import type { Limits } from "../core/limits.ts";
import type { Engine } from "../engine/engine.ts";
import { JOB_KINDS } from "../jobs/index.ts";
import type { Policy } from "../policy/types.ts";
import { autocommit, inside, type Transaction } from "../postgres/client/database.ts";
import type { Rule } from "../rule/rule.ts";
import { settleGroups } from "../rule/settle.ts";
import { expireTogether } from "../saved/expire.ts";
import { heldBudgets, recount } from "../state/budgets.ts";
import { summariseJobs } from "../state/jobs.ts";
import { takeLock } from "../state/lock.ts";
import { hasLogged, writeLog } from "../state/log.ts";
import { hasBegun, type Run, readRunPolicies, updateRunPolicy } from "../state/runs.ts";
import type { Ended, Remainder } from "./leftovers.ts";
import { addLeftovers, lookBack } from "./leftovers.ts";
import { isNewer } from "./message.ts";
import { reportOn, statusOf } from "./report.ts";
import { ruleOf } from "./rules.ts";
import { whileAllowed } from "./stopping.ts";

/**
 * Where a policy has no job left to wait for: looks at what remains, and either adds jobs for that or settles its
 * status and tells its total. True if there are new jobs.
 */
export async function finish(engine: Engine, run: Run, name: string, limits: Limits): Promise<boolean> {
  const { database, file } = engine;
  const id = { runId: run.id, policy: name };
  async function readEnded(tx: Transaction): Promise<(Ended & { isLogged: boolean }) | undefined> {
    const [[part], jobs, held, isLogged] = await Promise.all([
      readRunPolicies(tx, run.id, name),
      summariseJobs(tx, id),
      heldBudgets(tx, id),
      hasLogged(tx, id),
    ]);
    return part?.finishedAt === null && !jobs.counts.new && !jobs.counts.queued && !isNewer(part, engine)
      ? { part, jobs, held, isLogged }
      : undefined;
  }
  const seen = await autocommit(database, readEnded);
  if (!seen) return false;
  const policy = file.policies.find((each) => each.name === name);
  const hasRun =
    policy && hasBegun(seen.part) && !["paused", "disabled", "refused"].includes(seen.part.status);
  for (const { addLast } of JOB_KINDS) if (hasRun && (await addLast?.(database, run, policy))) return true;
  const rule = hasRun ? await ruleIfItFits(engine, run, policy) : undefined;
  const hasEnded =
    rule && seen.part.status !== "failed" && !seen.jobs.counts.stopped && !seen.jobs.counts.paused;
  const found = hasEnded
    ? await whileAllowed(engine, name, limits, (counting) => lookBack(counting, file, run, rule, seen))
    : {};
  const left: Remainder = typeof found === "string" ? { isBehind: true } : found;

  const report = await database.transaction(async (tx) => {
    const [, ended] = await Promise.all([takeLock(tx, run.id, name), readEnded(tx)]);
    if (!ended) return undefined;
    const { part, jobs, held, isLogged } = ended;
    if (JSON.stringify(jobs) !== JSON.stringify(seen.jobs)) return "again";
    if (rule && left.leftovers && (await addLeftovers(tx, run, rule, part, left.leftovers))) return "again";

    for (const [budget, rows] of left.recounts ?? []) await recount(tx, id, budget, rows);
    for (const { settle } of left.reviews ?? []) await settle?.(tx);
    const error = part.error ?? left.error ?? null;
    const { isBehind = false } = left;
    const isHeld = held.length > 0 || left.leftovers !== undefined;
    const ending = {
      status: statusOf({ ...part, error }, jobs, isHeld, isBehind),
      error,
      blockers: left.backlog?.blockers ?? [],
      blocked: left.backlog?.blocked ?? 0,
      backlog: isBehind ? left.backlog?.rows : null,
      overdueSeconds: (isBehind && left.backlog?.oldest?.overdueSeconds) || null,
      finishedAt: sql`clock_timestamp()`,
    };
    if (policy?.undo) expireTogether(tx, id);
    const needsEntry = left.error || (rule && !isLogged);
    const tenant = needsEntry && rule ? await tenantOf(tx, run, rule) : undefined;
    const [, total] = await Promise.all([
      updateRunPolicy(tx, id, ending),
      reportOn(tx, id),
      needsEntry &&
        writeLog(tx, run, name, [{ tenant, rows: 0, durationMs: part.durationMs, error: left.error }]),
    ]);
    return total;
  });
  if (report && report !== "again") engine.observe({ type: "total", runId: run.id, report });
  return report === "again";
}

/** If it no longer fits, its jobs have failed and said so. */
async function ruleIfItFits(engine: Engine, run: Run, policy: Policy): Promise<Rule | undefined> {
  try {
    return await ruleOf(engine, run, policy);
  } catch (error) {
    if (asFailure(error).kind !== "refused") throw error;
    return undefined;
  }
}

async function tenantOf(tx: Transaction, { group, now }: Run, rule: Rule): Promise<string | undefined> {
  if (group === undefined || !rule.policy.tenant) return undefined;
  const { groupSets } = await settleGroups(inside(tx), rule, now, [{ values: [group], size: 0 }]);
  return groupSets[0]?.groups[0]?.tenant;
}
