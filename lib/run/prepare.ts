import { sql } from "drizzle-orm";
import type { OddRows } from "../checks/odd-rows.ts";
import { countOddRows, describeOddRows } from "../checks/odd-rows.ts";
import { asFailure, MOST_ERRORS, refused } from "../core/errors.ts";
import type { Limits } from "../core/limits.ts";
import { addUp, sum } from "../core/lists.ts";
import { formatNumber } from "../core/words.ts";
import type { Engine } from "../engine/engine.ts";
import type { Share } from "../engine/job.ts";
import { chooseSource, jobFor, sourceFor, startingAt } from "../engine/sources/index.ts";
import type { Matches, Survey } from "../engine/survey.ts";
import { addMatches, describeFailure, failureEntry, noMatches, survey } from "../engine/survey.ts";
import { planShare } from "../jobs/index.ts";
import { describeKeep, describePolicy } from "../policy/describe.ts";
import { fingerprintOf, isSamePolicy } from "../policy/fingerprint.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";
import { formatDuration } from "../policy/values/duration.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import { autocommit } from "../postgres/client/database.ts";
import { blame } from "../rule/blame.ts";
import { leavesDatabase, type Rule } from "../rule/rule.ts";
import { meaningOf } from "../rule/scope.ts";
import { type SettledPace, settlePace } from "../rule/settle.ts";
import { addBudgets, budgetsToApprove, holdsAll, replaceBudgets, unheld } from "../state/budgets.ts";
import { addEvent, noteRule } from "../state/history.ts";
import { addJobs, endJobs, lastStop } from "../state/jobs.ts";
import { takeLock } from "../state/lock.ts";
import { writeLog } from "../state/log.ts";
import { describeInherited, inheritedPause, isPaused, readLeftPauses } from "../state/pauses.ts";
import {
  hasBegun,
  NOT_BEGUN,
  type Run,
  type RunPolicy,
  readRunPolicies,
  updateRunPolicy,
  updatingRunPolicy,
  withDetails,
} from "../state/runs.ts";
import type { Budget } from "../state/schema.ts";
import type { GuardMode, RunDetails, Slice } from "../state/types.ts";
import { judge } from "./guard.ts";
import { isNewer } from "./message.ts";
import { pickRows, unblockedRows } from "./pick.ts";
import { rowSizesOf } from "./report.ts";
import { ruleOf, warningsOf } from "./rules.ts";
import { whileAllowed } from "./stopping.ts";

type Prepared = Partial<Pick<RunPolicy, "status" | "sequential" | "error" | "fingerprint">> &
  Pick<RunDetails, "approved" | "warnings" | "rowSizes" | "shareOfOthers" | "pausedAs">;

/**
 * Counts what a policy matches, lets the guard judge that, and stores its jobs. It changes no user data.
 * Doing it again is harmless: only a changed policy, a failure or an approval replaces the jobs.
 */
export async function prepare(
  engine: Engine,
  run: Run,
  policy: Policy,
  mode: GuardMode,
  limits: Limits,
): Promise<void> {
  const id = { runId: run.id, policy: policy.name };
  const { file, deployedAt } = engine;
  async function partToPrepare(tx: Transaction): Promise<RunPolicy | undefined> {
    const [part] = await readRunPolicies(tx, run.id, policy.name);
    const isPrepared =
      part && isSamePolicy(part.fingerprint, file, policy) && part.error === null && mode !== "approved";
    return isPrepared || (part && isNewer(part, engine)) ? undefined : part;
  }
  const store = (
    database: Database,
    plan: (tx: Transaction, part: RunPolicy) => Promise<Prepared>,
  ): Promise<void> =>
    database.transaction(async (tx) => {
      const [, part] = await Promise.all([takeLock(tx, run.id, policy.name), partToPrepare(tx)]);
      if (!part) return;
      if (wasPrepared(part)) endJobs(tx, id, "replaced");
      const {
        approved = [],
        warnings = [],
        rowSizes,
        shareOfOthers = null,
        pausedAs,
        ...prepared
      } = await plan(tx, part);
      const update = updatingRunPolicy(tx, id, {
        status: "running",
        error: null,
        finishedAt: null,
        fingerprint: fingerprintOf(file, policy),
        details: withDetails({
          guard: mode,
          approved,
          scope: meaningOf(run, policy),
          warnings,
          rowSizes,
          shareOfOthers,
          pausedAs,
          table: policy.table,
          leftovers: null,
          deployedAt,
        }),
        startedAt,
        ...prepared,
      });
      tx.later(update);
    });

  const [part, paused, left, [{ startedAt } = {}]] = await autocommit(engine.database, (tx) =>
    Promise.all([
      partToPrepare(tx),
      isPaused(tx, policy.name),
      readLeftPauses(tx, file),
      tx.rows<{ startedAt?: string }>(sql`select now()::text as "startedAt"`),
    ]),
  );
  if (!part) return;
  requireSameScope(run, part, file, policy);
  if (policy.enabled === false || paused) {
    return store(engine.database, async () => ({ status: policy.enabled === false ? "disabled" : "paused" }));
  }
  const inherited = await autocommit(engine.database, (tx) => inheritedPause(tx, left, policy));
  if (inherited) {
    const warnings = [describeInherited(inherited)];
    return store(engine.database, async () => ({ status: "paused", pausedAs: inherited.policy, warnings }));
  }
  const halted = await whileAllowed(engine, policy.name, limits, async (database) => {
    const rule = await ruleOf({ ...engine, database }, run, policy);
    // An approval is of the policy as it was shown.
    const isApproval = mode === "approved" && isSamePolicy(part.fingerprint, file, policy);
    const approved = isApproval ? await autocommit(database, (tx) => budgetsToApprove(tx, id, part)) : [];
    const count = await countRule(
      { ...engine, database },
      run,
      rule,
      rule.guard && mode !== "lifted" ? approved : undefined,
    );
    await store(database, (tx, current) => {
      noteRule(tx, id, fingerprintOf(file, policy), describeVersion(file, rule));
      if (mode !== "enforced")
        addEvent(tx, {
          kind: "approval",
          ...id,
          detail:
            mode === "lifted"
              ? "the guard was lifted for this run"
              : `for up to ${formatNumber(sum(approved.map(({ matched, held }) => (held ? matched : 0))))} rows that the guard had held`,
        });
      return guardAndSplit(tx, file, run, rule, current, count);
    }).catch(async (error: unknown) => Promise.reject(await blame(database, rule, error)));
  });
  if (halted === "paused") await store(engine.database, async () => ({ status: "paused" }));
  // A policy that has not begun is behind. An approval leaves the hold as it was.
  if (halted === "stopped" && mode !== "approved") await store(engine.database, async () => NOT_BEGUN);
}

/** Only then can it have jobs and budgets. */
const wasPrepared = ({ details, fingerprint }: RunPolicy): boolean =>
  details.guard !== undefined || hasBegun({ fingerprint });

/** A group's value or a tenant's name means nothing, or something else, under another `groupBy` or `tenant`. */
export function requireSameScope(
  run: Run,
  { fingerprint, details }: RunPolicy,
  file: PolicyFile,
  policy: Policy,
): void {
  const meaning = meaningOf(run, policy);
  if (meaning === null || meaning === details.scope || isSamePolicy(fingerprint, file, policy)) return;
  if (!hasBegun({ fingerprint }) && details.scope === undefined) return;
  throw refused(
    `Run ${run.id} is for one ${run.group === undefined ? "tenant" : "group"}, and policy "${policy.name}" has ` +
      "changed its table, groupBy or tenant since. Start a new run.",
  );
}

/** With the keep rules of `tables`, since a change to those is a new version too. */
function describeVersion(file: PolicyFile, { policy }: Rule): string {
  const kept = file.tables.flatMap(({ name, keep }) => keep.map((each) => `${name}: ${describeKeep(each)}`));
  const undo = policy.undo ? ` Undo: ${formatDuration(policy.undo)}.` : "";
  return `${describePolicy(policy)}${undo}${kept.length > 0 ? ` Kept from every policy: ${kept.join("; ")}.` : ""}`;
}

interface Count extends Survey, Matches {
  /** Absent where the guard is off or lifted. */
  approved?: Budget[];
  pace: SettledPace;
  source?: Slice["kind"];
  share: Share;
  warnings: string[];
}

/** Where the guard is off or lifted, the groups are only listed. */
async function countRule(engine: Engine, run: Run, rule: Rule, approved?: Budget[]): Promise<Count> {
  const { database, file } = engine;
  const pace = await settlePace(database, rule.policy.pace);
  const warnings = await autocommit(database, (tx) => warningsOf(tx, file, rule));
  const [matches, odd]: [Matches, OddRows[]] = [noMatches(), []];
  let source: Count["source"];
  const share = await planShare(engine, rule, run, approved);
  if (rule.steps.length === 0)
    return { ...matches, enabled: !share.isOff, failures: [], share, pace, warnings, approved };
  const found = await survey(
    database,
    { ...rule, narrowing: share.uncounted?.narrowing },
    run,
    async (tx, groupSet) => {
      const isGuarded = approved !== undefined;
      if (!isGuarded)
        matches.groups.push(...groupSet.groups.map(({ values, size }) => ({ values, size, matched: 0 })));
      const [chosen, itsOdd] = await Promise.all([
        source ?? chooseSource(tx, groupSet, pace, share.region),
        countOddRows(tx, groupSet),
        isGuarded && addMatches(tx, groupSet, matches),
      ]);
      source = chosen;
      odd.push(...itsOdd);
    },
  );
  return {
    ...found,
    ...matches,
    estimated: share.uncounted?.rows,
    approved,
    share,
    pace,
    source,
    warnings: [...warnings, ...addUp("rows", odd).map(describeOddRows)],
  };
}

async function guardAndSplit(
  tx: Transaction,
  file: PolicyFile,
  run: Run,
  rule: Rule,
  part: RunPolicy,
  { approved, enabled, failures, pace, groups, family, estimated = 0, share, source, warnings }: Count,
): Promise<Prepared> {
  if (!enabled) return { status: "disabled" };
  const { policy } = rule;
  const id = { runId: run.id, policy: policy.name };
  const guard = approved && groups.length + estimated > 0 && rule.guard;
  const { budgets: ofRows = [], shareOfOthers } = guard
    ? await judge(tx, rule, guard, { groups, family, estimated }, approved)
    : {};
  const budgets = [...ofRows, ...(share.budgets ?? [])];
  await (wasPrepared(part) ? replaceBudgets : addBudgets)(tx, id, budgets);
  const held = new Set(budgets.filter((budget) => budget.held).map(({ group }) => group));
  const free = unheld(groups, held);
  const slices =
    source && free.length > 0 && !share.isEverything
      ? await sourceFor({ kind: source }).split(tx, rule, free, share.region)
      : [];
  const { before = [], after = [], isSequential = false } = [...held].some(holdsAll) ? {} : share;
  addJobs(tx, id, before);
  if (leavesDatabase(rule) && !share.isEverything) {
    await pickRows(
      tx,
      run,
      rule,
      unblockedRows(tx, run, rule, slices),
      (pace.rowsPerRun ?? Infinity) - part.rows,
    );
  } else if (slices.length > 0) {
    const stop = await lastStop(tx, run, policy.name, fingerprintOf(file, policy));
    addJobs(tx, id, [...startingAt(stop, slices).map((slice) => jobFor(rule, slice)), ...after]);
  }

  await writeLog(tx, run, policy.name, failures.map(failureEntry));
  return {
    sequential:
      pace.pauseMs > 0 || ((pace.rowsPerRun !== undefined || isSequential) && !leavesDatabase(rule)),
    error: failures.slice(0, MOST_ERRORS).map(describeFailure).join("\n") || null,
    approved: approved?.map(({ group }) => group),
    warnings,
    shareOfOthers,
    rowSizes: rowSizesOf(rule),
  };
}

/** Records a failure that belongs to no job. The other policies go on. */
export async function failPolicy(engine: Engine, run: Run, policy: Policy, thrown: unknown): Promise<void> {
  const { kind, message } = asFailure(thrown);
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
