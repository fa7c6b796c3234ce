import type { Concern, PolicyHealth, PolicyRun, StatusReport } from "../../commands/health.ts";
import type { OpenRequests } from "../../core/receipts.ts";
import type { Pause } from "../../core/results.ts";
import { gravest } from "../../core/results.ts";
import type { Hint } from "../hints.ts";
import { type Line, prose, type Style, styled } from "../text.ts";
import { command, field, messageLines, paragraphs, table } from "./layout.ts";
import { blockedLines, heading, noticeLines, STATUS_STYLES } from "./policy.ts";
import { waitingLines } from "./production.ts";
import { backlogText, outcomeText, releaseLines } from "./run.ts";
import { waitingResourcesView, waitingView } from "./waiting.ts";
import { ago, count, moment, number } from "./words.ts";

const GRAVE: Concern[] = ["failing", "stuck", "unerased", "overdue"];

export function statusView(
  {
    healthy,
    now,
    policies,
    otherPauses,
    openRequests,
    runs,
    waitingForArchive = [],
    waitingResources = [],
  }: StatusReport,
  hint: Hint,
): Line[] {
  const requestsOf = (name: string): Line[] =>
    openRequests.filter(({ policy }) => policy === name).flatMap((open) => requestLines(open, now, hint));
  const removed = openRequests.filter(({ policy }) => !policies.some(({ name }) => name === policy));
  const troubled = removed.length + policies.filter(({ concerns }) => concerns.length > 0).length;
  const share = `${troubled} of ${count(removed.length + policies.length, "policy", "policies")}`;
  const idle = policies.every(({ disabled }) => disabled);
  const verdict = healthy
    ? styled(idle ? "yellow" : "green", idle ? "No policy is enabled." : "Retention is healthy.")
    : styled(
        "yellow",
        troubled > 0
          ? `${share} ${troubled === 1 ? "needs" : "need"} attention.`
          : `${waitingForArchive.some(({ stranded }) => stranded) ? "An archive needs" : "Waiting resources need"} attention.`,
      );
  return paragraphs(
    [[verdict]],
    ...policies.map((policy) => [...healthView(policy, now, hint), ...requestsOf(policy.name)]),
    ...removed.map(({ policy }) => [heading(policy, "no longer in the file", "red"), ...requestsOf(policy)]),
    ...otherPauses.map((pause) => [
      heading(pause.policy, "no longer in the file", "yellow"),
      ...pauseLines(pause, pause.policy, now, hint),
    ]),
    waitingView(waitingForArchive),
    waitingResourcesView(waitingResources),
    runs.length > 0 ? [[styled("bold", "Recent runs")], ...runsTable(runs, now)] : [],
  );
}

function healthView(health: PolicyHealth, now: string, hint: Hint): Line[] {
  const { name, concerns, lastRun, dueAt, activeAt, pause, lastError } = health;
  const when = (concern: Concern, text: string | undefined): Line[] =>
    field(concern, text && concerns.includes(concern) ? [text] : [], "yellow");

  const shownAlready = [lastRun, ...health.scopedRuns].some(
    (run) => run?.runId === lastError?.runId && run?.errors.length,
  );
  const earlierError = lastError && !shownAlready && `${ago(lastError.at, now)}: ${lastError.message}`;
  return [
    heading(name, ...verdictOf(health)),
    ...(lastRun ? runLines("last run", lastRun, now, hint) : []),
    ...when("stuck", activeAt && `its last sign of life was ${ago(activeAt, now)}; the next run carries on`),
    ...when("overdue", dueAt && `a run was due at ${moment(dueAt)}, ${ago(dueAt, now)}`),
    ...when("behind", lastRun && backlogText(lastRun)),
    ...when("unanswered", `${count(health.unanswered ?? 0, "row")} handed off three times, and still there`),
    ...health.scopedRuns.flatMap((run) => runLines("scoped", run, now, hint)),
    ...(pause ? pauseLines(pause, pause.policy ?? name, now, hint) : []),
    ...field("last error", earlierError ? messageLines(earlierError) : []),
  ];
}

const pauseLines = ({ since, reason }: Pause, policy: string, now: string, hint: Hint): Line[] =>
  field(
    "paused",
    [`${ago(since, now)}${reason ? `: ${reason}` : ""}`, command(hint("resume", "--policy", policy))],
    "yellow",
  );

function requestLines(
  { policy, count: open, held, stranded, since }: OpenRequests,
  now: string,
  hint: Hint,
): Line[] {
  const kept = held > 0 ? `, ${number(held)} held by a keep rule` : "";
  return field(
    "erasures",
    [
      `${count(open, "open request")}${kept}; the oldest was made ${ago(since, now)}`,
      ...(stranded > 0
        ? [
            `no run will take up ${number(stranded)}, whose policy or table has changed. Erase those keys again`,
          ]
        : []),
      command(hint("receipts", "--open", "--policy", policy)),
    ],
    "yellow",
  );
}

function verdictOf({ concerns, disabled }: PolicyHealth): [string, Style] {
  if (concerns.length === 0) return disabled ? ["disabled", "dim"] : ["healthy", "green"];
  const grave = concerns.some((concern) => GRAVE.includes(concern));
  return [concerns.map((concern) => concern.replace("-", " ")).join(", "), grave ? "red" : "yellow"];
}

function runLines(label: string, run: PolicyRun, now: string, hint: Hint): Line[] {
  return [
    ...field(label, [prose(`${ago(run.startedAt, now)}, by ${triggerText(run)}: ${outcomeText(run)}`)]),
    ...waitingLines(run),
    ...blockedLines(run),
    ...releaseLines(run.runId, run, hint),
    ...noticeLines(run),
  ];
}

function triggerText({ trigger, group, tenant }: Pick<PolicyRun, "trigger" | "group" | "tenant">): string {
  if (trigger === "erase" && group !== null) return `erase ${group}`;
  const scope = [group !== null && `group ${group}`, tenant !== null && `tenant ${tenant}`].filter(Boolean);
  return scope.length > 0 ? `${trigger} (${scope.join(", ")})` : trigger;
}

function runsTable(runs: StatusReport["runs"], now: string): Line[] {
  const body = runs.map((run) => {
    const status = gravest(run.policies);
    const running = status === "behind" && run.policies.some(({ finished }) => !finished);
    return [
      run.runId,
      ago(run.startedAt, now),
      styled(STATUS_STYLES[status], running ? "running" : status),
      number(run.policies.reduce((sum, part) => sum + part.rows, 0)),
      triggerText(run),
    ];
  });
  return table(["run", "started", "status", "rows", "by"], body, ["rows"]);
}
