import type { PolicyReport, RunReport } from "../../core/results.ts";
import type { Policy } from "../../policy/types.ts";
import { formatDuration } from "../../policy/values/duration.ts";
import type { Hint } from "../hints.ts";
import { type Line, prose, styled } from "../text.ts";
import { command, field, firstFew } from "./layout.ts";
import { droppedLines } from "./partitions.ts";
import { blockedLines, heading, holdLines, noticeLines, STATUS_STYLES } from "./policy.ts";
import { spaceLines, waitingLines } from "./production.ts";
import { orphanLines } from "./second-look.ts";
import { count, elapsed, number, period, rows } from "./words.ts";

export function policyRunView(
  runId: string | null,
  report: PolicyReport,
  policy: Policy | undefined,
  hint: Hint,
): Line[] {
  const { name, status, finished, conflictsIgnored } = report;
  const undo =
    runId && policy?.undo && report.rows > 0
      ? [`for ${formatDuration(policy.undo)}, with:`, command(hint("restore", runId, "--policy", name))]
      : [];
  return [
    heading(name, outcomeText(report), STATUS_STYLES[status]),
    ...field(
      "also",
      firstFew(
        [
          ...report.alsoDeleted.map((each) => `${rows(each.rows)} of ${each.table} deleted`),
          ...report.alsoUpdated.map((each) => `${rows(each.rows)} of ${each.table} updated`),
          ...report.alsoInserted.map((each) => `${rows(each.rows)} inserted into ${each.table}`),
        ],
        10,
      ),
    ),
    ...droppedLines(report),
    ...field("notices", report.notified ? [`${number(report.notified)} given`] : []),
    ...(report.orphans ? orphanLines(report.orphans) : []),
    ...field("outside", resourcesText(report)),
    ...field(
      "copies",
      conflictsIgnored > 0
        ? [`${count(conflictsIgnored, "conflict")} ignored, so as many rows were not copied`]
        : [],
      "yellow",
    ),
    ...blockedLines(report),
    ...field("behind", status === "behind" && finished ? [backlogText(report)] : []),
    ...waitingLines(report),
    ...field(
      "running",
      finished ? [] : ["its queued jobs go on. To stop them:", command(hint("pause", "--policy", name))],
    ),
    ...(runId ? releaseLines(runId, report, hint) : []),
    ...field(
      "resume",
      status === "paused" ? [command(hint("resume", "--policy", report.pausedAs ?? name))] : [],
    ),
    ...spaceLines(report, policy),
    ...noticeLines(report),
    ...field("undo", undo),
  ];
}

export function outcomeText(report: PolicyReport): string {
  const { status, finished, rows: done, failed, blocked, durationMs, alsoDeleted, resources } = report;
  const state = finished || status !== "behind" ? status : "running";
  if (done === 0 && failed === 0) {
    if (report.notified) return `${state}, with only notices to give`;
    if (alsoDeleted.length > 0 || resources.deleted > 0) return `${state}, with no row finished yet`;
    return state === "done" && blocked === 0 ? "done, nothing to do" : `${state}, nothing changed`;
  }
  return `${state}, ${count(done, report.orphans ? "orphan" : "row")} in ${elapsed(durationMs)}${failed > 0 ? `, ${rows(failed)} failed` : ""}`;
}

/** Why the guard holds a policy, and the command that lets it go on. */
export function releaseLines(runId: string, report: PolicyReport, hint: Hint): Line[] {
  if (report.status !== "held" && report.holds.length === 0) return [];
  const release = command(hint("approve", runId, "--policy", report.name));
  return [...holdLines("held", report), ...field("release", [release], "yellow")];
}

export function backlogText({ backlog, overdueSeconds }: PolicyReport): string {
  const left = backlog === undefined ? "the rest is" : `${rows(backlog)} ${backlog === 1 ? "is" : "are"}`;
  const overdue = overdueSeconds === undefined ? "" : `; the oldest is ${period(overdueSeconds)} overdue`;
  return `${left} left for the next run${overdue}`;
}

function resourcesText({
  resources: { deleted, gone, spared },
  resourcesWaiting = 0,
  called = 0,
}: PolicyReport): string[] {
  if (deleted + gone + spared + resourcesWaiting === 0) return [];
  const parts = [
    (deleted > called || called === 0) && `${number(deleted - called)} deleted`,
    called > 0 && `${number(called)} called`,
    resourcesWaiting > 0 && `${number(resourcesWaiting)} waiting until the undo ends`,
    gone > 0 && `${number(gone)} already gone`,
    spared > 0 && `${number(spared)} spared because a surviving row names them`,
  ];
  return [parts.filter(Boolean).join(", ")];
}

export function runSummaryView({ runId, policies }: RunReport): Line[] {
  if (runId === null) return [policies.length === 0 ? "No policy is due." : "Nothing was changed."];
  const total = (of: "rows" | "blocked" | "failed") => policies.reduce((sum, policy) => sum + policy[of], 0);
  const aside = (["blocked", "failed"] as const).map((of) =>
    total(of) > 0 ? `, ${number(total(of))} ${of}` : "",
  );
  return [[styled("bold", "Total: "), prose(`${rows(total("rows"))}${aside.join("")}. Run ${runId}`)]];
}
