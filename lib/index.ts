export type { RetentionConfig } from "./actions/index.ts";
export type { Handler } from "./core/handlers.ts";

import type { CoverageReport } from "./commands/coverage/report.ts";
import type { StatsReport, StatusReport } from "./commands/health.ts";
import { asFailure, type RetentionError } from "./core/errors.ts";
import type { HistoryReport } from "./core/history.ts";
import type { EraseReport, Receipt, ReceiptsReport } from "./core/receipts.ts";
import {
  type CheckReport,
  hasFailed,
  type PauseReport,
  type PlanReport,
  type RestoreReport,
  type RunReport,
} from "./core/results.ts";
import { call, TAKES } from "./library/call.ts";
import type {
  DatabaseOptions,
  PlanOptions,
  PolicyOptions,
  RunOptions,
  WorkOptions,
} from "./library/options.ts";

export { RetentionError } from "./core/errors.ts";
export type { RunEvent } from "./core/results.ts";
export { coverageMarkdown } from "./output/markdown/coverage.ts";
export { historyMarkdown } from "./output/markdown/history.ts";
export { planMarkdown } from "./output/markdown/plan.ts";
export { toPrometheus } from "./output/prometheus.ts";
export type {
  CheckReport,
  CoverageReport,
  EraseReport,
  HistoryReport,
  PlanReport,
  Receipt,
  ReceiptsReport,
  RestoreReport,
  RunOptions,
  StatsReport,
  StatusReport,
};

export interface RunResult extends RunReport {
  /** Nothing failed, was refused or is held. */
  ok: boolean;
  /** What kept the run from starting, or from being reported. */
  error?: RetentionError;
}

const WORK = { ...TAKES.file, ...TAKES.work };

async function resultOf(running: Promise<RunReport>): Promise<RunResult> {
  try {
    const report = await running;
    return {
      ok: !report.policies.some((policy) => hasFailed(policy) || policy.status === "held"),
      ...report,
    };
  } catch (error) {
    return { ok: false, runId: null, policies: [], error: asFailure(error) };
  }
}

/** Runs the policies. It never rejects: every failure is in the result. */
export function run(options: RunOptions = {}): Promise<RunResult> {
  return resultOf(call("run", options, WORK));
}

/** Releases a held run and carries it out. Like `run`, it never rejects. */
export function approve(options: WorkOptions & { runId: string }): Promise<RunResult> {
  return resultOf(call("approve", options, WORK));
}

/** What a run would do. Writes nothing. */
export function plan(options: PlanOptions = {}): Promise<PlanReport> {
  return call("plan", options, TAKES.file);
}

/** Every table, and what has been decided about its rows. Writes nothing. */
export function coverage(options: Omit<PolicyOptions, "policies"> = {}): Promise<CoverageReport> {
  return call("coverage", options, TAKES.file);
}

/** Validates the policies against the database. Writes nothing. */
export function check(options: PolicyOptions = {}): Promise<CheckReport> {
  return call("check", options, TAKES.file);
}

/** Undoes a run of policies that have `undo`, and pauses them. `config` is accepted, and not read. */
export function restore(
  options: PolicyOptions &
    Pick<WorkOptions, "onEvent"> & { runId: string; keys?: (string | number | bigint)[] },
): Promise<RestoreReport> {
  return call("restore", options, { ...TAKES.file, onEvent: TAKES.work.onEvent });
}

/** Erases these rows by a policy with `onRequest`. It rejects only where that is refused or no receipt can be read. */
export function erase(
  options: Omit<WorkOptions, "policies"> & { keys: (string | number | bigint)[]; policy?: string },
): Promise<EraseReport> {
  return call("erase", options, WORK);
}

/** The receipts of erasures, oldest first. */
export function receipts(
  options: PolicyOptions & {
    key?: string | number | bigint;
    open?: boolean;
    offset?: number;
    limit?: number;
  } = {},
): Promise<ReceiptsReport> {
  return call("receipts", options, TAKES.file);
}

/** Stops policies at their next batch, until they are resumed. */
export function pause(options: PolicyOptions & { reason?: string } = {}): Promise<PauseReport> {
  return call("pause", options, TAKES.file);
}

export function resume(options: PolicyOptions = {}): Promise<PauseReport> {
  return call("resume", options, TAKES.file);
}

/** Is retention healthy? */
export function status(options: PolicyOptions = {}): Promise<StatusReport> {
  return call("status", options, TAKES.file);
}

/** Totals, average duration and error rate. `since` is a duration, by default `7 days`. */
export function stats(
  options: DatabaseOptions & { since?: string; policies?: string[]; tenant?: string } = {},
): Promise<StatsReport> {
  return call("stats", options, TAKES.database);
}

/** All that the policies have ever done. `since` is a duration. */
export function history(
  options: PolicyOptions & { since?: string; by?: "day" | "month" } = {},
): Promise<HistoryReport> {
  return call("history", options, TAKES.file);
}

/** Creates or upgrades the `retention` schema. */
export function migrate(options: DatabaseOptions = {}): Promise<{ applied: string[] }> {
  return call("migrate", options, TAKES.database);
}
