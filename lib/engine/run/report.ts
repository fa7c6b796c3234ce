import { RetentionError, refused } from "../../core/errors.ts";
import {
  type PolicyReport,
  type PolicyResult,
  type PolicyStatus,
  type RunReport,
  statusFrom,
} from "../../core/results.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { heldBudgets } from "../../state/budgets.ts";
import { rowsByTable } from "../../state/counts.ts";
import { firstErrors, type JobSummary, summariseJobs } from "../../state/jobs.ts";
import { schemaExists } from "../../state/migrate.ts";
import { type Run, type RunPolicy, readRun, readRunPolicies } from "../../state/runs.ts";
import type { RunPolicyId } from "../../state/types.ts";
import { holdOf } from "./guard.ts";
import { reusableBytesOf } from "./space.ts";
import { waitOf } from "./waiting.ts";

export const MOST_ERRORS = 10;

const LEFT_BUSY =
  "Some rows were left because other transactions kept them locked, or the rows that could protect them under keep.related.";

export const statusOf = (
  { status, error, fingerprint }: Pick<RunPolicy, "status" | "error" | "fingerprint">,
  { counts }: JobSummary,
  held: boolean,
  isBehind: boolean,
): PolicyStatus =>
  statusFrom({
    refused: status === "refused",
    disabled: status === "disabled",
    failed: error !== null || counts.failed,
    paused: status === "paused" || counts.paused,
    held,
    // A policy that was never begun has no fingerprint.
    behind: isBehind || fingerprint === "" || counts.stopped,
  });

/** Of a policy that touched nothing. */
export function emptyResult(name: string, status: PolicyStatus, errors: string[] = []): PolicyResult {
  return { name, status, rows: 0, blocked: 0, failed: 0, blockers: [], holds: [], errors, warnings: [] };
}

export async function reportOn(tx: Transaction, id: RunPolicyId): Promise<PolicyReport> {
  const [[part], jobs, held] = await Promise.all([
    readRunPolicies(tx, id.runId, id.policy),
    summariseJobs(tx, id),
    heldBudgets(tx, id),
  ]);
  if (!part) throw new RetentionError("permanent", "The run's record is gone.");
  const finished = part.finishedAt !== null;
  const resources = {
    deleted: part.resourcesDeleted,
    gone: part.resourcesGone,
    spared: part.resourcesSpared,
  };
  const {
    conflicts: conflictsIgnored = 0,
    partitions,
    estimated,
    missing = resources.gone,
    found = resources.deleted,
  } = part.details.counts ?? {};
  const ofJobs = jobs.counts.failed ? await firstErrors(tx, id, MOST_ERRORS) : [];
  const ofPolicy =
    part.error === null ? [] : part.status === "refused" ? [part.error] : part.error.split("\n");

  const status =
    finished && part.status !== "running" ? part.status : statusOf(part, jobs, held.length > 0, true);
  return {
    name: part.policy,
    status,
    rows: part.rows,
    blocked: part.blocked,
    failed: jobs.failedRows,
    blockers: part.blockers,
    holds: held.map(holdOf),
    errors: [...new Set([...ofPolicy, ...ofJobs])].slice(0, MOST_ERRORS),
    warnings: [
      ...(part.details.warnings ?? []),
      ...(part.details.vacuum?.warnings ?? []),
      ...(part.status === "behind" && jobs.leftBusy ? [LEFT_BUSY] : []),
      ...(finished && missing > 0 && found === 0
        ? [`Everything that the rows named (${missing}) was already gone. Check the AWS region and account.`]
        : []),
    ],
    conflictsIgnored,
    ...(partitions && { partitionsDropped: partitions, rowsEstimated: estimated }),
    alsoDeleted: rowsByTable("deleted", part.details.counts),
    alsoUpdated: rowsByTable("updated", part.details.counts),
    alsoInserted: rowsByTable("inserted", part.details.counts),
    pausedAs: part.details.pausedAs,
    finished,
    durationMs: part.durationMs,
    backlog: part.backlog ?? undefined,
    overdueSeconds: part.overdueSeconds ?? undefined,
    resources,
    waiting: status === "behind" ? waitOf(part)?.reason : undefined,
    vacuumed: part.details.vacuum?.tables,
    reusableBytes: reusableBytesOf(part),
  };
}

export async function requireRun(tx: Transaction, runId: string): Promise<Run> {
  const run = (await schemaExists(tx)) ? await readRun(tx, runId) : undefined;
  if (!run) throw refused(`There is no run "${runId}". "pg-retention status" lists recent ones.`);
  return run;
}

/** A run as it stands now. */
export async function report(database: Database, runId: string): Promise<RunReport> {
  return reportOfRun(
    database,
    await database.transaction((tx) => requireRun(tx, runId), { readOnly: true, autocommit: true }),
  );
}

export function reportOfRun(database: Database, { id: runId }: Run): Promise<RunReport> {
  return database.transaction(
    async (tx) => {
      const parts = await readRunPolicies(tx, runId);
      return {
        runId,
        policies: await Promise.all(parts.map(({ policy }) => reportOn(tx, { runId, policy }))),
      };
    },
    { readOnly: true, autocommit: true },
  );
}
