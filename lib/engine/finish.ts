import { sql } from "drizzle-orm";
import { sum } from "../lists.ts";
import type { Policy } from "../policy/types.ts";
import { canBeBlocked, mayNeedMorePasses } from "../postgres/blocked.ts";
import { settleGroups } from "../postgres/cohort.ts";
import type { Backlog } from "../postgres/count.ts";
import { inside, type Transaction } from "../postgres/database.ts";
import { asFailure } from "../postgres/failure.ts";
import { leavesDatabase, type Rule } from "../postgres/rule.ts";
import { type Budget, heldBudgets, recount, TABLE_BUDGET } from "../state/budgets.ts";
import { hasOpenJobs, type JobSummary, summariseJobs } from "../state/jobs.ts";
import { takeLock } from "../state/lock.ts";
import { hasLogged, writeLog } from "../state/log.ts";
import { type Run, type RunPolicy, readRunPolicies, updateRunPolicy } from "../state/runs.ts";
import { budgetName } from "./guard.ts";
import { settlePace } from "./pace.ts";
import type { Engine } from "./ports.ts";
import { reportOn, statusOf } from "./report.ts";
import { ruleOf } from "./rule.ts";
import { addBacklog, type CountedGroup, countGroups, NO_BACKLOG, survey } from "./survey.ts";

/** Where a policy has no job left to wait for: looks at what remains, settles its status and tells its total. */
export async function finish(engine: Engine, run: Run, name: string): Promise<void> {
  const { database, file } = engine;
  const id = { runId: run.id, policy: name };
  const isDue = async (tx: Transaction): Promise<RunPolicy | undefined> => {
    const [part] = (await hasOpenJobs(tx, id)) ? [] : await readRunPolicies(tx, run.id, name);
    return part?.finishedAt === null ? part : undefined;
  };
  const due = await database.transaction(isDue);
  if (!due) return;
  const policy = file.policies.find((each) => each.name === name);
  const hasRun = policy && due.fingerprint !== "" && !["paused", "disabled", "refused"].includes(due.status);
  const rule = hasRun ? await ruleIfItFits(engine, run, policy) : undefined;

  const report = await database.transaction(async (tx) => {
    await takeLock(tx, run.id, name);
    const part = await isDue(tx);
    if (!part) return undefined;
    const [jobs, held] = [await summariseJobs(tx, id), await heldBudgets(tx, id)];
    const hasEnded = rule && part.status !== "failed" && !jobs.counts.stopped && !jobs.counts.paused;
    const left = hasEnded ? await lookBack(tx, run, rule, { ...part, ...jobs }, held) : {};
    const error = part.error ?? left.error ?? null;
    const { isBehind = false } = left;

    await updateRunPolicy(tx, id, {
      status: statusOf({ ...part, error }, jobs, held.length > 0, isBehind),
      error,
      blockers: left.backlog?.blockers ?? [],
      blocked: sum(left.backlog?.blockers.map(({ rows }) => rows) ?? []),
      backlog: isBehind ? left.backlog?.rows : null,
      overdueSeconds: (isBehind && left.backlog?.oldest?.overdueSeconds) || null,
      finishedAt: sql`clock_timestamp()`,
    });
    const total = await reportOn(tx, id);
    if (left.error || (rule && !(await hasLogged(tx, id)))) {
      const tenant = rule && (await tenantOf(tx, run, rule));
      await writeLog(tx, run, name, [{ tenant, rows: 0, durationMs: total.durationMs, error: left.error }]);
    }
    return total;
  });
  if (report) engine.observe({ type: "total", runId: run.id, report });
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

/** Counts what the run left, where it can have left something. */
async function lookBack(
  tx: Transaction,
  run: Run,
  rule: Rule,
  { rows, leftBusy }: RunPolicy & JobSummary,
  held: Budget[],
): Promise<{ backlog?: Backlog; isBehind?: boolean; error?: string }> {
  const ranOut = held.filter(({ matched, allowed }) => matched <= allowed);
  const groups: CountedGroup[] = [];
  let backlog = NO_BACKLOG;
  let fellShort: boolean;
  try {
    // Otherwise, what matches now has only just begun to, and is the next run's.
    const { rowsPerRun = Infinity } = await settlePace(inside(tx), rule.policy.pace);
    const metCap = leavesDatabase(rule) ? rowsPerRun < Infinity : rows >= rowsPerRun;
    fellShort = leftBusy || metCap || mayNeedMorePasses(rule);
    if (!fellShort && !canBeBlocked({ rule, steps: rule.steps }) && ranOut.length === 0) return {};

    await tx.savepoint((inner) =>
      survey(inner, rule, run, async (cohort) => {
        backlog = await addBacklog(inner, cohort, backlog);
        if (ranOut.length > 0) groups.push(...(await countGroups(inner, cohort)));
      }),
    );
  } catch (thrown) {
    const error = asFailure(thrown);
    if (error.kind !== "permanent") throw error;
    return { error: `counting what is left failed: ${error.message}` };
  }
  for (const { group } of ranOut) {
    const covered = groups.filter(({ values }) => group === TABLE_BUDGET || group === budgetName(values));
    await recount(
      tx,
      { runId: run.id, policy: rule.policy.name },
      group,
      sum(covered.map(({ matched }) => matched)),
    );
  }
  return { backlog, isBehind: fellShort && backlog.rows > 0 };
}

async function tenantOf(tx: Transaction, { group, now }: Run, rule: Rule): Promise<string | undefined> {
  if (group === undefined || !rule.policy.tenant) return undefined;
  const { cohorts } = await settleGroups(inside(tx), rule, now, [{ values: [group], size: 0 }]);
  return cohorts[0]?.groups[0]?.tenant;
}
