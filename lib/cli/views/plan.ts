import { traitsOf } from "../../actions/index.ts";
import {
  hasFailed,
  type PlanDetail,
  type PlanReport,
  type PolicyPlan,
  type Relative,
  type Selection,
  type Strategy,
} from "../../core/results.ts";
import { describeKeep, describePolicy } from "../../policy/describe.ts";
import type { Keep, Policy, PolicyFile } from "../../policy/types.ts";
import { formatDuration } from "../../policy/values/duration.ts";
import { flag, type Hint, policyFlags } from "../hints.ts";
import { type Line, prose, styled } from "../text.ts";
import { command, field, nextStep, paragraphs } from "./layout.ts";
import { partitionLines } from "./partitions.ts";
import { blockedLines, heading, holdLines, noticeLines, STATUS_STYLES } from "./policy.ts";
import { conditionLines } from "./production.ts";
import { count, moment, number, percent, period, rows } from "./words.ts";

const STRATEGIES: Record<Strategy, string> = {
  pages: "sweep the table in page ranges",
  "oldest-first": "walk the expired rows, oldest first",
  groups: "work group by group",
  keys: "queue the rows by key",
};

const EFFECTS: Record<PlanDetail["reached"][number]["effect"], string> = {
  delete: "deleted",
  update: "updated",
  "set null": "updated by ON DELETE SET NULL",
  "set default": "updated by ON DELETE SET DEFAULT",
};

export function policyPlanView(plan: PolicyPlan, policy: Policy, withSql: boolean): Line[] {
  const { detail } = plan;
  return [
    heading(plan.name, verdict(plan, policy), STATUS_STYLES[plan.status]),
    ...field("rule", [describePolicy(policy)]),
    ...(detail ? detailLines(plan, detail, policy) : []),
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
  const deletes = policy.actions.some((action) => traitsOf(action).role === "remove" && !action.related);
  const work = `${rows(plan.rows)} to ${deletes ? "delete" : "change"}`;
  switch (plan.status) {
    case "done":
      return plan.rows > 0 ? work : "nothing to do";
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
  const { matched, tableRows, oldest } = detail;
  const share = tableRows > 0 ? ` (${percent(matched / tableRows)})` : "";
  const kept = policy.keep.map((keep, index) => keptText(detail.kept[index] ?? 0, keep));
  const counts = [
    ...field("expired", [`${number(matched)} of ${rows(tableRows)} in ${detail.table}${share}`]),
    ...field("kept", kept),
  ];
  counts.push(...partitionLines(detail.partitions));
  if (matched === 0) return counts;

  const { largest } = detail;
  const outside = detail.resources.map(
    ({ kind, count: total }) => `${count(total, kind.slice(0, -1))} deleted for good`,
  );
  return [
    ...counts,
    ...blockedLines(plan),
    ...field("also", familyLines(detail.family)),
    ...field("largest", largest ? [`${largest.key}, with ${count(largest.rows, "other row")}`] : []),
    ...field("outside", outside),
    ...field("oldest", oldest ? [oldestText(oldest), styled("dim", oldest.key)] : []),
    ...(plan.holds.length > 0 ? holdLines("guard", plan) : field("guard", [guardText(detail, policy)])),
    ...field("undo", [policy.undo ? `for ${formatDuration(policy.undo)}` : "off"]),
    ...field("strategy", [STRATEGIES[detail.strategy]]),
  ];
}

/** Each table stands under the one that its rows hang on. */
function familyLines(family: Relative[], depth = 0): string[] {
  return family.flatMap(({ rows: total, table, effect, resources, below }) => {
    const named = resources
      .map(({ kind, count: each }) => `, with ${count(each, kind.slice(0, -1))}`)
      .join("");
    const branch = depth > 0 ? `└${"──".repeat(depth - 1)} ` : "";
    return [
      `${branch}${rows(total)} of ${table} ${EFFECTS[effect]}${named}`,
      ...familyLines(below, depth + 1),
    ];
  });
}

function keptText(saved: number, keep: Keep): string {
  const held = describeKeep(keep);
  return keep.kind === "newest" ? `${rows(saved)} among ${held}` : held.replace(/^rows/, rows(saved));
}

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
  { policies }: PlanReport,
  file: PolicyFile,
  selection: Selection,
  hint: Hint,
): Line[] {
  const active = policies.filter(({ status }) => status !== "paused" && status !== "disabled");
  const total = active.reduce((sum, plan) => sum + plan.rows, 0);
  const tally = (["held", "paused", "disabled", "failed", "refused"] as const).flatMap((status) => {
    const found = policies.filter((plan) => plan.status === status).length;
    return found > 0 ? [`, ${found} ${status}`] : [];
  });
  const scope = [
    ...policyFlags(selection.policies),
    ...flag("--group", selection.group),
    ...flag("--tenant", selection.tenant),
  ];
  const summary = `${rows(total)} in ${count(policies.length, "policy", "policies")}${tally.join("")}.`;
  const switchedOff = policies.filter(({ name }) =>
    file.policies.some((policy) => policy.name === name && policy.enabled === false),
  );
  return paragraphs(
    [[styled("bold", "Plan: "), prose(`${summary} Nothing was changed.`)]],
    shareATable(active)
      ? [[prose("Each policy is counted alone. In a run, an earlier one can leave less for a later one.")]]
      : [],
    policies.some(hasFailed) ? [] : adviceView(policies, switchedOff, (...words) => hint(...words, ...scope)),
  );
}

function shareATable(plans: PolicyPlan[]): boolean {
  const tables = plans.flatMap(({ detail }) =>
    detail?.matched ? [...new Set([detail.table, ...detail.reached.map(({ table }) => table)])] : [],
  );
  return new Set(tables).size < tables.length;
}

function adviceView(plans: PolicyPlan[], switchedOff: PolicyPlan[], hint: Hint): Line[] {
  if (switchedOff.some(({ status }) => status !== "disabled")) {
    return [[prose("A run skips a disabled policy until you set enabled: true in it.")]];
  }
  if (plans.some(({ status }) => status === "held")) {
    return nextStep("A run stops at the guard, and prints the command that releases it:", hint("run"));
  }
  if (plans.some((plan) => plan.rows > 0 && plan.status !== "paused"))
    return nextStep("To do it:", hint("run"));
  return switchedOff.length > 0
    ? nextStep("To preview what is disabled:", hint("plan", "--include-disabled"))
    : [];
}
