import {
  hasFailed,
  type PlanDetail,
  type PlanReport,
  type PolicyPlan,
  type Selection,
  type Strategy,
} from "../../core/results.ts";
import { familyTexts, outsideTexts } from "../../output/prose/family.ts";
import { expiredText, planCaveats, planTotal } from "../../output/prose/plan.ts";
import { leadsToDelete } from "../../policy/action.ts";
import { deletesRows, describeKeep } from "../../policy/describe.ts";
import type { Policy, PolicyFile } from "../../policy/types.ts";
import { flag, type Hint, policyFlags } from "../hints.ts";
import { type Line, prose, styled } from "../text.ts";
import { command, field, nextStep, paragraphs } from "./layout.ts";
import { partitionLines } from "./partitions.ts";
import { blockedLines, heading, holdLines, noticeLines, STATUS_STYLES } from "./policy.ts";
import { conditionLines } from "./production.ts";
import { noticePlanLines, orphanLines, searchLines } from "./second-look.ts";
import { count, moment, period, rows } from "./words.ts";

const STRATEGIES: Record<Strategy, string> = {
  pages: "sweep the table in page ranges",
  "oldest-first": "walk the expired rows, oldest first",
  groups: "work group by group",
  keys: "queue the rows by key",
  requests: "one job for each open request",
};

export function policyPlanView(plan: PolicyPlan, policy: Policy, withSql: boolean): Line[] {
  const { detail } = plan;
  return [
    heading(plan.name, verdict(plan, policy), STATUS_STYLES[plan.status]),
    ...field("rule", [plan.rule]),
    ...(detail ? detailLines(plan, detail, policy) : []),
    ...(detail?.notice ? noticePlanLines(detail.notice) : []),
    ...(plan.orphans ? orphanLines(plan.orphans, plan.orphans.examples) : []),
    ...(detail?.matched ? [] : holdLines("guard", plan)),
    ...(plan.search ? searchLines(plan.search) : []),
    ...(detail ? conditionLines(detail) : []),
    ...noticeLines(plan),
    ...(withSql && detail ? detail.sql.flatMap((statement) => ["", ...statementLines(statement)]) : []),
  ];
}

function statementLines(statement: string): Line[] {
  return `${statement};`
    .split("\n")
    .map((line, index) => [index === 0 ? "  " : "    ", command(line.trim())]);
}

function verdict(plan: PolicyPlan, policy: Policy): string {
  const verb =
    deletesRows(policy) || policy.orphans
      ? "delete"
      : policy.actions.some(leadsToDelete)
        ? "hand off"
        : "change";
  const notices = plan.detail?.notice?.toTell;
  const work = `${count(plan.rows, policy.orphans ? "orphan" : "row")} to ${verb}${notices ? `, and ${count(notices, "notice")} to give` : ""}`;
  switch (plan.status) {
    case "done":
      return plan.rows > 0 || notices ? work : "nothing to do";
    case "behind":
      return `${work}, and more for later runs`;
    case "held":
      return `${work}, but the guard would hold ${plan.holds.some((hold) => hold.group) ? "some groups" : "them"}`;
    case "paused":
      return "paused, so a run would change nothing";
    default:
      return plan.status;
  }
}

function detailLines(plan: PolicyPlan, detail: PlanDetail, policy: Policy): Line[] {
  const { matched, oldest, largest } = detail;
  const kept = [
    ...policy.keep.map((keep, index) => keptText(detail.kept[index] ?? 0, describeKeep(keep))),
    ...(detail.keptByTable ?? []).map((each) => keptText(each.rows, each.rule)),
  ];
  const counts = [
    ...field("expired", [expiredText(detail)]),
    ...field("kept", kept),
    ...partitionLines(detail.partitions),
  ];
  if (matched === 0) return counts;

  return [
    ...counts,
    ...blockedLines(plan),
    ...field("also", familyTexts(detail.family)),
    ...field("largest", largest ? [`${largest.key}, with ${count(largest.rows, "other row")}`] : []),
    ...field("outside", outsideTexts(detail.resources)),
    ...field("oldest", oldest ? [oldestText(oldest), styled("dim", oldest.key)] : []),
    ...(plan.holds.length > 0 ? holdLines("guard", plan) : field("guard", [guardText(detail, policy)])),
    ...field("undo", [plan.undo ? `for ${plan.undo}` : "off"]),
    ...field("strategy", [STRATEGIES[detail.strategy]]),
  ];
}

const keptText = (saved: number, held: string): string =>
  held.startsWith("rows") ? held.replace("rows", rows(saved)) : `${rows(saved)} among ${held}`;

function oldestText({ date, overdueSeconds }: NonNullable<PlanDetail["oldest"]>): string {
  const overdue = overdueSeconds === undefined ? "" : `, ${period(overdueSeconds)} overdue`;
  return `${moment(date)}${overdue}`;
}

function guardText({ guardLimit }: PlanDetail, policy: Policy): string {
  if (guardLimit !== undefined) return `passes: it allows ${rows(guardLimit)}`;
  if (policy.guard) return policy.guard.per === "group" ? "passes in every group" : "passes";
  return policy.guard === undefined ? "off: each row states its own expiry" : "off";
}

export function planSummaryView(
  report: PlanReport,
  file: PolicyFile,
  selection: Selection,
  hint: Hint,
): Line[] {
  const { policies, at } = report;
  const scope = [
    ...policyFlags(selection.policies),
    ...flag("--group", selection.group),
    ...flag("--tenant", selection.tenant),
  ];
  const switchedOff = policies.filter(({ name }) =>
    file.policies.some((policy) => policy.name === name && policy.enabled === false),
  );
  return paragraphs(
    [[styled("bold", "Plan: "), prose(`${planTotal(report)} Nothing was changed.`)]],
    ...planCaveats(report).map((caveat) => [[prose(caveat)]]),
    // A run today would not do what a plan for another time shows.
    at || policies.some(hasFailed)
      ? []
      : adviceView(policies, switchedOff, (...words) => hint(...words, ...scope)),
  );
}

function adviceView(plans: PolicyPlan[], switchedOff: PolicyPlan[], hint: Hint): Line[] {
  if (switchedOff.some(({ status }) => status !== "disabled")) {
    return [[prose("A run skips a disabled policy until you set enabled: true in it.")]];
  }
  if (plans.some(({ status }) => status === "held")) {
    return nextStep("A run stops at the guard, and prints the command that releases it:", hint("run"));
  }
  if (
    plans.some(
      (plan) =>
        (plan.rows > 0 || plan.detail?.notice?.toTell || plan.orphans?.unnamed) && plan.status !== "paused",
    )
  )
    return plans.some(({ detail }) => detail?.window?.open === false)
      ? nextStep("To do it now, though the window is closed:", hint("run", "--ignore-window"))
      : nextStep("To do it:", hint("run"));
  return switchedOff.length > 0
    ? nextStep("To preview what is disabled:", hint("plan", "--include-disabled"))
    : [];
}
