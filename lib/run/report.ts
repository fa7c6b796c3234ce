import { MOST_ERRORS, RetentionError } from "../core/errors.ts";
import { sum } from "../core/lists.ts";
import {
  type PolicyReport,
  type PolicyResult,
  type PolicyStatus,
  type RunReport,
  statusFrom,
} from "../core/results.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import type { Rule } from "../rule/rule.ts";
import { deletedTables, removesRows } from "../rule/rule.ts";
import { heldBudgets } from "../state/budgets.ts";
import { rowsByTable, tableCount } from "../state/counts.ts";
import { firstErrors, type JobSummary, summariseJobs } from "../state/jobs.ts";
import { hasBegun, type Run, type RunPolicy, readRunPolicies, requireRun } from "../state/runs.ts";
import type { RunPolicyId } from "../state/types.ts";
import { holdOf } from "./guard.ts";
import { waitOf } from "./worker/waiting.ts";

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
    behind: isBehind || !hasBegun({ fingerprint }) || counts.stopped,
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
    ...(part.details.counts?.notified && { notified: part.details.counts.notified }),
    ...(part.details.counts?.called && { called: part.details.counts.called }),
    ...(part.details.orphans && { orphans: part.details.orphans }),
    ...(part.details.counts?.waiting && { resourcesWaiting: part.details.counts.waiting }),
    waiting: status === "behind" ? waitOf(part)?.reason : undefined,
    vacuumed: part.details.vacuum?.tables,
    reusableBytes: reusableBytesOf(part),
  };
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

const OWN_ROWS = "rows";

/** Under the names by which the run counts them. Noted before the delete, which spoils the statistics. */
export const rowSizesOf = (rule: Rule): Record<string, number> =>
  Object.fromEntries([
    ...(removesRows(rule) ? [[OWN_ROWS, rule.table.rowBytes ?? 0]] : []),
    ...deletedTables(rule).map((table) => [tableCount("deleted", table), table.rowBytes ?? 0]),
  ]);

/** An estimate of what the deleted rows took up, as far as the run has counted them. A partition's space goes back to the disk. */
export function reusableBytesOf({ rows, details: { counts, rowSizes = {} } }: RunPolicy): number | undefined {
  const deleted = Object.entries({ ...counts, [OWN_ROWS]: rows - (counts?.dropped ?? 0) });
  return sum(deleted.map(([name, count]) => count * (rowSizes[name] ?? 0))) || undefined;
}
