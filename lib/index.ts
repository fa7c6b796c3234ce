import { limitsOf, type OptionName, selectionOf, withDatabase, withEngine } from "./call.ts";
import { check as checkPolicies } from "./engine/check.ts";
import type { StatsReport, StatusReport } from "./engine/health.ts";
import { migrate as migrateSchema } from "./engine/migrate.ts";
import { pause as pausePolicies, resume as resumePolicies } from "./engine/pause.ts";
import { plan as planPolicies } from "./engine/plan.ts";
import type {
  CheckReport,
  PauseReport,
  PlanReport,
  PolicyStatus,
  RestoreReport,
  RunReport,
} from "./engine/reports.ts";
import { restore as restoreRun } from "./engine/restore.ts";
import { approveHere, runHere } from "./engine/run-here.ts";
import { stats as readStats } from "./engine/stats.ts";
import { status as readStatus } from "./engine/status.ts";
import type { DatabaseOptions, PolicyOptions, RunOptions, ScopeOptions, WorkOptions } from "./options.ts";
import { parseDuration, toMilliseconds } from "./policy/duration.ts";
import type { RetentionError } from "./policy/errors.ts";
import { asFailure } from "./postgres/failure.ts";

export type { RunEvent } from "./engine/reports.ts";
export { RetentionError } from "./policy/errors.ts";
export type { RetentionConfig } from "./policy/schema.ts";
export type { CheckReport, PlanReport, RestoreReport, RunOptions, StatsReport, StatusReport };

export interface RunResult extends RunReport {
  /** Nothing failed, was refused or is held. */
  ok: boolean;
  /** What kept the run from starting, or from being reported. */
  error?: RetentionError;
}

const SCOPE: OptionName[] = ["group", "tenant"];
const WORK: OptionName[] = ["deadline", "signal", "workers", "onEvent"];
const NEEDS_ATTENTION: PolicyStatus[] = ["failed", "refused", "held"];

async function resultOf(running: Promise<RunReport>): Promise<RunResult> {
  try {
    const report = await running;
    return { ok: !report.policies.some(({ status }) => NEEDS_ATTENTION.includes(status)), ...report };
  } catch (error) {
    return { ok: false, runId: null, policies: [], error: asFailure(error) };
  }
}

/** Runs the policies. It never rejects: every failure is in the result. */
export function run(options: RunOptions = {}): Promise<RunResult> {
  return resultOf(
    withEngine(options, [...SCOPE, ...WORK, "trigger", "approve"], (engine) =>
      runHere(
        engine,
        { ...selectionOf(options), trigger: options.trigger ?? "library", approve: options.approve },
        limitsOf(options),
      ),
    ),
  );
}

/** Releases a held run and carries it out. Like `run`, it never rejects. */
export function approve(options: WorkOptions & { runId: string }): Promise<RunResult> {
  return resultOf(
    withEngine(options, [...WORK, "runId"], (engine) =>
      approveHere(engine, options.runId, options.policies, limitsOf(options)),
    ),
  );
}

/** What a run would do. Writes nothing. */
export function plan(options: ScopeOptions = {}): Promise<PlanReport> {
  return withEngine(options, SCOPE, (engine) => planPolicies(engine, selectionOf(options)));
}

/** Holds the policies against the database. Writes nothing. */
export function check(options: PolicyOptions = {}): Promise<CheckReport> {
  return withEngine(options, [], (engine) => checkPolicies(engine, { policies: options.policies }));
}

/** Undoes a run of policies that have `undo`, and pauses them. `config` is accepted, and not read. */
export function restore(options: PolicyOptions & { runId: string }): Promise<RestoreReport> {
  return withDatabase(options, ["config", "policies", "runId"], (database) =>
    restoreRun({ database }, options.runId, options.policies),
  );
}

/** Stops policies at their next batch, until they are resumed. */
export function pause(options: PolicyOptions & { reason?: string } = {}): Promise<PauseReport> {
  return withEngine(options, ["reason"], (engine) => pausePolicies(engine, options.policies, options.reason));
}

export function resume(options: PolicyOptions = {}): Promise<PauseReport> {
  return withEngine(options, [], (engine) => resumePolicies(engine, options.policies));
}

/** Is retention healthy? */
export function status(options: PolicyOptions = {}): Promise<StatusReport> {
  return withEngine(options, [], (engine) => readStatus(engine, { policies: options.policies }));
}

/** Totals, average duration and error rate. `since` is a duration, by default `7 days`. */
export function stats(
  options: DatabaseOptions & { since?: string; policies?: string[]; tenant?: string } = {},
): Promise<StatsReport> {
  const { since = "7 days", policies, tenant } = options;
  return withDatabase(options, ["since", "policies", "tenant"], (database) =>
    readStats(database, { sinceSeconds: toMilliseconds(parseDuration(since)) / 1000, policies, tenant }),
  );
}

/** Creates or upgrades the `retention` schema. */
export function migrate(options: DatabaseOptions = {}): Promise<{ applied: string[] }> {
  return withDatabase(options, [], migrateSchema);
}
