import { sql } from "drizzle-orm";
import type { RetentionError } from "../policy/errors.ts";
import type { Policy } from "../policy/types.ts";
import { inside, type Transaction } from "../postgres/database.ts";
import { asJobFailure } from "../postgres/failure.ts";
import { leavesDatabase, type Rule } from "../postgres/rule.ts";
import { type Budget, heldBudgets, replaceBudgets } from "../state/budgets.ts";
import { addJobs, endJobs, lastStop } from "../state/jobs.ts";
import { takeLock } from "../state/lock.ts";
import { writeLog } from "../state/log.ts";
import { isPaused } from "../state/pauses.ts";
import { type Run, type RunPolicy, readRunPolicies, updateRunPolicy } from "../state/runs.ts";
import { judge, unheld } from "./guard.ts";
import { settlePace } from "./pace.ts";
import { pickRows } from "./pick.ts";
import type { Engine } from "./ports.ts";
import { MOST_ERRORS } from "./report.ts";
import { fingerprintOf, ruleOf } from "./rule.ts";
import { chooseSearch, jobFor, type Search, split, startingAt } from "./split.ts";
import { type CountedGroup, countGroups, describeFailure, failureEntry, survey } from "./survey.ts";

/** `lifted`: this run was started without the guard. `approved`: an operator has released its holds. */
export type GuardMode = "enforced" | "lifted" | "approved";

type Prepared = Partial<Pick<RunPolicy, "status" | "sequential" | "error">>;

/**
 * Applies the guard to a policy and splits its work into jobs, all in one transaction, and changes no user
 * data. Doing it again is harmless: only a changed policy, a failure or an approval replaces the jobs.
 */
export async function prepare(engine: Engine, run: Run, policy: Policy, mode: GuardMode): Promise<void> {
  const id = { runId: run.id, policy: policy.name };
  const fingerprint = fingerprintOf(policy);
  const isOff =
    policy.enabled === false || (await engine.database.transaction((tx) => isPaused(tx, policy.name)));
  const rule = isOff ? undefined : await ruleOf(engine, run, policy);

  await engine.database.transaction(async (tx) => {
    await takeLock(tx, run.id, policy.name);
    const [part] = await readRunPolicies(tx, run.id, policy.name);
    const isUnchanged = part?.fingerprint === fingerprint;
    if (!part || (isUnchanged && part.error === null && mode !== "approved")) return;

    // An approval is of the policy as it was shown.
    const approved = isUnchanged && mode === "approved" ? await heldBudgets(tx, id) : [];
    await endJobs(tx, id, "replaced");
    const prepared: Prepared = rule
      ? await guardAndSplit(tx, run, rule, part, mode === "lifted" ? undefined : approved)
      : { status: policy.enabled === false ? "disabled" : "paused" };
    await updateRunPolicy(tx, id, {
      status: "running",
      error: null,
      finishedAt: null,
      startedAt: sql`now()`,
      fingerprint,
      ...prepared,
    });
  });
}

/** Without `approved`, the guard is lifted and nothing is counted. */
async function guardAndSplit(
  tx: Transaction,
  run: Run,
  rule: Rule,
  part: RunPolicy,
  approved: Budget[] | undefined,
): Promise<Prepared> {
  const { policy } = rule;
  const id = { runId: run.id, policy: policy.name };
  const guard = approved && policy.guard;
  const pace = await settlePace(inside(tx), policy.pace);

  const groups: CountedGroup[] = [];
  let search: Search | undefined;
  const { enabled, failures } = await survey(tx, rule, run, async (cohort) => {
    search ??= await chooseSearch(tx, cohort, pace);
    const uncounted = cohort.groups.map(({ values, size }) => ({ values, size, matched: 0 }));
    groups.push(...(guard ? await countGroups(tx, cohort) : uncounted));
  });
  if (!enabled) return { status: "disabled" };

  const budgets = guard && groups.length > 0 ? await judge(tx, rule.table, guard, groups, approved) : [];
  await replaceBudgets(tx, id, budgets);
  const held = new Set(budgets.filter((budget) => budget.held).map(({ group }) => group));
  const slices = search ? await split(tx, rule, search, unheld(groups, held)) : [];

  if (leavesDatabase(rule)) {
    await pickRows(tx, run, rule, slices, (pace.rowsPerRun ?? Infinity) - part.rows);
  } else if (slices.length > 0) {
    const stop = await lastStop(tx, run, policy.name, fingerprintOf(policy));
    await addJobs(
      tx,
      id,
      startingAt(stop, slices).map((slice) => jobFor(rule, slice)),
    );
  }

  await writeLog(tx, run, policy.name, failures.map(failureEntry));
  return {
    sequential: pace.pauseMs > 0 || (pace.rowsPerRun !== undefined && !leavesDatabase(rule)),
    error: failures.slice(0, MOST_ERRORS).map(describeFailure).join("\n") || null,
  };
}

/** Records a failure that belongs to no job. The other policies go on. */
export async function failPolicy(engine: Engine, run: Run, policy: Policy, thrown: unknown): Promise<void> {
  const { kind, message }: RetentionError = asJobFailure(thrown);
  await engine.database.transaction(async (tx) => {
    const id = { runId: run.id, policy: policy.name };
    await updateRunPolicy(tx, id, {
      status: kind === "refused" ? "refused" : "failed",
      error: message,
      finishedAt: null,
    });
    await writeLog(tx, run, policy.name, [{ rows: 0, durationMs: 0, error: message }]);
  });
}
