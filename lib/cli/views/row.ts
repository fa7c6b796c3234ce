import { relativesIn } from "../../core/family-tree.ts";
import type { PlanReport, PolicyPlan, RowPlan } from "../../core/results.ts";
import { number } from "../../output/prose/amounts.ts";
import { familyTexts, outsideTexts } from "../../output/prose/family.ts";
import { planCaveats } from "../../output/prose/plan.ts";
import { deletesRows } from "../../policy/describe.ts";
import type { Policy } from "../../policy/types.ts";
import type { Hint } from "../hints.ts";
import { type Line, prose, type Span } from "../text.ts";
import { command, field, paragraphs, table } from "./layout.ts";
import { blockedLines, heading, noticeLines } from "./policy.ts";
import { searchLines } from "./second-look.ts";
import { moment, rows } from "./words.ts";

const VERDICTS: Record<Exclude<RowPlan["verdict"], "due">, string> = {
  "not-found": "is not in the table",
  "switched-off": "is left alone: a lookup switches the policy off for it",
  finished: "is left alone: the actions have nothing to do to it",
  "not-matched": "is not expired: it does not match the policy's where",
  "not-expired": "is not expired",
  "awaits-notice": "is expired, but waits until its notice has been given and is old enough",
  kept: "is expired, but kept",
  blocked: "is expired, but blocked",
};

/** With a `hint`, it spells out the command that brings the row back. */
export function rowPlanView(plan: PolicyPlan, row: RowPlan, policy: Policy, hint?: Hint): Line[] {
  return [
    heading(
      plan.name,
      `${row.key} of ${row.table} ${verdictText(plan, row, policy)}`,
      row.verdict === "due" ? "yellow" : "green",
    ),
    // An erasure's rule is as long as the schema is large, and the table below says more.
    ...(policy.onRequest ? [] : field("rule", [plan.rule])),
    ...field(row.expired ? "expired" : "expires", expiryText(row, policy)),
    ...field(
      "kept",
      row.keptBy.map((rule) => `among ${rule}`),
    ),
    ...blockedLines(plan),
    ...(policy.onRequest ? effectsTable(row) : field("also", familyTexts(row.family))),
    ...field("outside", outsideTexts(row.resources)),
    ...field(
      "retained",
      row.retained.map((each) => `${rows(each.rows)} of ${each.table}: ${each.reason}`),
    ),
    ...field(
      "taken",
      row.takenBy.flatMap((taken) => [takenText(taken), ...(hint ? [restoreCommand(taken, hint)] : [])]),
    ),
    ...(plan.search ? searchLines(plan.search) : []),
    ...noticeLines(plan),
  ];
}

/** Every table in which something happens, so that none is left out for being small. */
function effectsTable({ family }: RowPlan): Line[] {
  const changed = relativesIn(family).filter((each) => each.rows > 0);
  const body = changed
    .toSorted((a, b) => a.table.localeCompare(b.table))
    .map((each) => [
      each.table,
      each.effect === "delete" ? "deleted" : "changed",
      number(each.rows),
      each.shared ? number(each.shared) : "-",
      each.by ?? "related",
    ]);
  return body.length > 0
    ? [
        "",
        ...table(["table", "effect", "rows", "name others too", "by"], body, ["rows", "name others too"]),
        "",
      ]
    : [];
}

function verdictText({ status, blockers }: PolicyPlan, { verdict }: RowPlan, policy: Policy): string {
  const proviso = status === "paused" ? ", were the policy not paused" : "";
  if (!policy.onRequest) {
    return verdict === "due"
      ? `is expired, and would be ${deletesRows(policy) ? "deleted" : "changed"}${proviso}`
      : VERDICTS[verdict];
  }
  if (verdict === "due") return `would be erased on request${proviso}`;
  if (verdict === "kept") return "would be held, with nothing erased";
  if (verdict !== "blocked") return VERDICTS[verdict];
  return `could not be erased while ${blockers.some(({ kept }) => kept) ? "its family holds a kept row" : "it is blocked"}`;
}

function expiryText({ verdict, expired, expiresAt }: RowPlan, { expire }: Policy): string[] {
  if (verdict === "not-found" || verdict === "switched-off" || verdict === "finished") return [];
  const ranked = expire.beyondNewest !== undefined;
  // Its rank may have expired it before its time.
  if (expired) return expiresAt && !ranked ? [moment(expiresAt)] : [];
  const ways = [
    ...(expiresAt ? [moment(expiresAt)] : []),
    ...(ranked ? ["when newer rows push it out"] : []),
  ];
  const proviso = verdict === "not-matched" ? ", but only once it matches" : "";
  if (ways.length > 0) return [ways.join(", or ") + proviso];
  return (expire.after ?? expire.at) ? ["never, while it has no date"] : [];
}

const takenText = ({ change, runId, policy, restorableUntil }: RowPlan["takenBy"][number]): string =>
  `${change === "delete" ? "deleted" : "changed"} by ${policy} in run ${runId}, which can be restored until ${moment(restorableUntil)}`;

const restoreCommand = ({ runId, policy, key }: RowPlan["takenBy"][number], hint: Hint): Span =>
  command(hint("restore", runId, "--policy", policy, "--key", key));

export const rowSummaryView = (report: PlanReport): Line[] =>
  paragraphs(...["Nothing was changed.", ...planCaveats(report)].map((sentence) => [[prose(sentence)]]));
