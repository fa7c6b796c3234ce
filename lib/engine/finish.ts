import { sql } from "drizzle-orm";
import { groupBy, sum } from "../lists.ts";
import type { Policy } from "../policy/types.ts";
import { canBeBlocked, mayNeedMorePasses } from "../postgres/blocked.ts";
import { settleGroups } from "../postgres/cohort.ts";
import { type Backlog, findLeftovers } from "../postgres/count.ts";
import { type Database, inside, type Transaction } from "../postgres/database.ts";
import { asFailure } from "../postgres/failure.ts";
import type { Row } from "../postgres/rows.ts";
import { leavesDatabase, type Rule } from "../postgres/rule.ts";
import { addBudgets, type Budget, heldBudgets, recount, TABLE_BUDGET } from "../state/budgets.ts";
import { addJobs, hasOpenJobs, type JobSummary, summariseJobs } from "../state/jobs.ts";
import { takeLock } from "../state/lock.ts";
import { hasLogged, writeLog } from "../state/log.ts";
import { type Run, type RunPolicy, readRunPolicies, updateRunPolicy } from "../state/runs.ts";
import { budgetName, judge, unheld } from "./guard.ts";
import { settlePace } from "./pace.ts";
import { pickRows } from "./pick.ts";
import type { Engine, Limits } from "./ports.ts";
import { reportOn, statusOf } from "./report.ts";
import { fingerprintOf, ruleOf } from "./rule.ts";
import { jobFor, ROWS_PER_SEARCH } from "./split.ts";
import { whileAllowed } from "./stopping.ts";
import { addBacklog, type CountedGroup, countGroups, NO_BACKLOG, survey } from "./survey.ts";

/** A policy's part in a run, when it has no job left to wait for. */
interface Ended {
  part: RunPolicy;
  jobs: JobSummary;
  held: Budget[];
}

interface Remainder {
  /** Few enough to be taken by key, in this run. */
  leftovers?: { rows: Row[]; groups: CountedGroup[] };
  backlog?: Backlog;
  isBehind?: boolean;
  /** What matches now under each budget that ran out. */
  recounts?: [budget: string, rows: number][];
  error?: string;
}

/**
 * Where a policy has no job left to wait for: looks at what remains, and either adds jobs for that or settles its
 * status and tells its total. True if there are new jobs.
 */
export async function finish(engine: Engine, run: Run, name: string, limits: Limits): Promise<boolean> {
  const { database, file } = engine;
  const id = { runId: run.id, policy: name };
  async function readEnded(tx: Transaction): Promise<Ended | undefined> {
    const [part] = (await hasOpenJobs(tx, id)) ? [] : await readRunPolicies(tx, run.id, name);
    if (part?.finishedAt !== null) return undefined;
    return { part, jobs: await summariseJobs(tx, id), held: await heldBudgets(tx, id) };
  }
  const seen = await database.transaction(readEnded);
  if (!seen) return false;
  const policy = file.policies.find((each) => each.name === name);
  const hasRun =
    policy && seen.part.fingerprint !== "" && !["paused", "disabled", "refused"].includes(seen.part.status);
  const rule = hasRun ? await ruleIfItFits(engine, run, policy) : undefined;
  const hasEnded =
    rule && seen.part.status !== "failed" && !seen.jobs.counts.stopped && !seen.jobs.counts.paused;
  const found = hasEnded
    ? await whileAllowed(engine, name, limits, (counting) => lookBack(counting, run, rule, seen))
    : {};
  const left: Remainder = typeof found === "string" ? { isBehind: true } : found;

  const report = await database.transaction(async (tx) => {
    await takeLock(tx, run.id, name);
    const ended = await readEnded(tx);
    if (!ended) return undefined;
    const { part, jobs, held } = ended;
    if (JSON.stringify(jobs) !== JSON.stringify(seen.jobs)) return "again";
    if (rule && left.leftovers && (await addLeftovers(tx, run, rule, part, left.leftovers))) return "again";

    for (const [budget, rows] of left.recounts ?? []) await recount(tx, id, budget, rows);
    const error = part.error ?? left.error ?? null;
    const { isBehind = false } = left;
    const isHeld = held.length > 0 || left.leftovers !== undefined;
    await updateRunPolicy(tx, id, {
      status: statusOf({ ...part, error }, jobs, isHeld, isBehind),
      error,
      blockers: left.backlog?.blockers ?? [],
      blocked: left.backlog?.blocked ?? 0,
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

/**
 * A search of many statements misses a row that moves behind it. So one statement then finds all that is left,
 * and those rows are taken by key. Whatever matches after that has only just begun to, and is the next run's.
 */
async function lookBack(
  database: Database,
  run: Run,
  rule: Rule,
  { part, jobs, held }: Ended,
): Promise<Remainder> {
  try {
    const { rowsPerRun } = await settlePace(database, rule.policy.pace);
    const metCap = rowsPerRun !== undefined && (leavesDatabase(rule) || part.rows >= rowsPerRun);
    const mayTakeMore = !metCap && !jobs.counts.failed && part.fingerprint === fingerprintOf(rule.policy);
    // Without a key, a row that moves once more cannot be followed.
    const isLoose = rule.table.key.length === 0 || mayNeedMorePasses(rule);
    let mayBeBehind = !mayTakeMore || (jobs.leftovers !== undefined && (jobs.leftovers.leftBusy || isLoose));

    if (mayTakeMore && !jobs.leftovers) {
      const leftovers = await readLeftovers(database, run, rule, held);
      if (leftovers.rows.length > ROWS_PER_SEARCH) mayBeBehind = true;
      else if (leftovers.rows.length > 0) return { leftovers };
    }
    const ranOut = held.filter(({ matched, allowed }) => matched <= allowed);
    if (!mayBeBehind && !canBeBlocked({ rule, steps: rule.steps }) && ranOut.length === 0) return {};

    const groups: CountedGroup[] = [];
    let backlog = NO_BACKLOG;
    await survey(database, rule, run, async (tx, cohort) => {
      backlog = await addBacklog(tx, cohort, backlog);
      if (ranOut.length > 0) groups.push(...(await countGroups(tx, cohort)));
    });
    const matchedUnder = (budget: string): number =>
      sum(
        groups.flatMap(({ values, matched }) =>
          budget === TABLE_BUDGET || budget === budgetName(values) ? [matched] : [],
        ),
      );
    return {
      backlog,
      isBehind: mayBeBehind && backlog.rows > 0,
      recounts: ranOut.map(({ group }) => [group, matchedUnder(group)]),
    };
  } catch (thrown) {
    const error = asFailure(thrown);
    if (error.kind !== "permanent") throw error;
    return jobs.counts.failed ? {} : { error: `counting what is left failed: ${error.message}` };
  }
}

async function readLeftovers(
  database: Database,
  run: Run,
  rule: Rule,
  held: Budget[],
): Promise<NonNullable<Remainder["leftovers"]>> {
  const [rows, groups]: [Row[], CountedGroup[]] = [[], []];
  const heldNames = new Set(held.map(({ group }) => group));
  await survey(database, rule, run, async (tx, cohort) => {
    const free = { ...cohort, groups: unheld(cohort.groups, heldNames) };
    if (free.groups.length === 0 || rows.length > ROWS_PER_SEARCH) return;
    const found = await findLeftovers(tx, free, ROWS_PER_SEARCH + 1);
    const byGroup = groupBy(found, ({ group }) => budgetName(group));
    rows.push(...found);
    for (const { values, size } of free.groups) {
      const matched = byGroup.get(budgetName(values))?.length;
      if (matched) groups.push({ values, size, matched });
    }
  });
  return { rows, groups };
}

/** False where the guard holds them all. A group that had no matches before has no budget yet, and gets one. */
async function addLeftovers(
  tx: Transaction,
  run: Run,
  rule: Rule,
  part: RunPolicy,
  { rows, groups }: NonNullable<Remainder["leftovers"]>,
): Promise<boolean> {
  const id = { runId: run.id, policy: part.policy };
  if (rule.guard && part.details.guard !== "lifted")
    await addBudgets(tx, id, await judge(tx, rule.table, rule.guard, groups));
  if (leavesDatabase(rule)) await pickRows(tx, run, rule, [rows], Infinity, true);
  else
    await addJobs(tx, id, [
      jobFor(rule, { kind: "keys", keys: rows.map(({ key }) => key), leftovers: true }),
    ]);
  return hasOpenJobs(tx, id);
}

async function tenantOf(tx: Transaction, { group, now }: Run, rule: Rule): Promise<string | undefined> {
  if (group === undefined || !rule.policy.tenant) return undefined;
  const { cohorts } = await settleGroups(inside(tx), rule, now, [{ values: [group], size: 0 }]);
  return cohorts[0]?.groups[0]?.tenant;
}
