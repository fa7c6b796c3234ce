import { sum } from "../../core/lists.ts";
import type { PlanReport, PolicyPlan } from "../../core/results.ts";
import { printable } from "../../core/words.ts";
import { count, firstFew, number } from "../prose/amounts.ts";
import { familyTexts, outsideTexts } from "../prose/family.ts";
import { blockedTexts, expiredText, holdTexts, planCaveats, planTotal } from "../prose/plan.ts";
import { code, document, type Fact, facts, fenced, table, text } from "./syntax.ts";

/** GitHub takes 65,536 characters in a comment. */
const ROOM = 60_000;

const OUTCOMES: Record<PolicyPlan["status"], string> = {
  done: "would run",
  behind: "would leave more for later runs",
  held: "**held by the guard**",
  paused: "paused",
  disabled: "disabled",
  failed: "**failed**",
  refused: "**refused**",
};

const HEADINGS = ["Policy", "Outcome", "Rows", "Rows of other tables", "Blocked", "Undo"];

/** A comment for a pull request. It leaves out keys and the values of groups, which can be personal. */
export function planMarkdown(report: PlanReport): string {
  const { policies } = report;
  // What needs a look comes first, so that it is never what is left out.
  const gravestFirst = policies.toSorted((a, b) => Number(isTroubled(b)) - Number(isTroubled(a)));
  const rows = gravestFirst.map(rowOf);
  const listed = fitting(rows, ROOM / 2, (row) => row.join(" | ").length + 5);
  const head = [
    "### Retention plan",
    `**${planTotal(report)}** Nothing was changed.`,
    ...planCaveats(report),
    ...(listed.length > 0 ? [table(HEADINGS, listed, HEADINGS.slice(2, 5))] : []),
  ];
  const details = fitting(
    gravestFirst.map(detailsOf),
    ROOM - document(head).length,
    ({ length }) => length + 2,
  );
  const left = policies.length - details.length;
  const more = `There is no room here for the details of ${count(left, "more policy", "more policies")}. Run \`plan\` to see them.`;
  return document([...head, ...details, ...(left > 0 ? [more] : [])]);
}

const WITHHELD = "(not shown)";

const withoutValues = (message: string): string =>
  message.replace(
    /(?<=^group |fails on the row ).*(?=: (expire|keep|enabled|if|a lookup|a value|a date|a number|a query|division))|(?<=the family of row ).*(?= has )/s,
    WITHHELD,
  );

const isTroubled = ({ status }: PolicyPlan): boolean => ["held", "failed", "refused"].includes(status);

function fitting<Item>(items: Item[], room: number, lengthOf: (item: Item) => number): Item[] {
  let used = 0;
  return items.filter((item) => {
    used += lengthOf(item);
    return used <= room;
  });
}

function rowOf({ name, status, rows, blocked, undo, detail, orphans }: PolicyPlan): string[] {
  const outcome =
    status === "done" && rows === 0 ? (blocked > 0 ? "all blocked" : "nothing to do") : OUTCOMES[status];
  const counts = detail
    ? [rows, sum(detail.reached.map((each) => each.rows)), blocked].map(number)
    : [orphans ? number(rows) : "", "", ""];
  return [code(name), outcome, ...counts, undo ?? "off"];
}

/** A space of no width keeps a value such as `@team` from calling on anyone. */
const labelled = (label: string, sentences: string[]): Fact => [
  label,
  ...sentences.map((sentence) => text(sentence).replace(/\B@/g, "@&#8203;")),
];

function detailsOf(plan: PolicyPlan): string {
  const { name, rule, detail, blockers, warnings, errors } = plan;
  const family = familyTexts(detail?.family ?? []);
  const dropped = (detail?.partitions ?? []).flatMap((partition) => (partition.drop ? partition.name : []));
  const summary = `${name}${warnings.length > 0 ? `, with ${count(warnings.length, "warning")}` : ""}`;
  return [
    `<details${isTroubled(plan) ? " open" : ""}><summary>${summary}</summary>`,
    facts([
      labelled("Rule", [rule]),
      labelled("Expired", detail ? [expiredText(detail)] : []),
      labelled("Notices", detail?.notice ? [`${number(detail.notice.toTell)} to give`] : []),
      labelled(
        "Store",
        plan.orphans
          ? [
              (["listed", "unnamed", "due", "missing"] as const)
                .map((each) => `${number(plan.orphans?.[each] ?? 0)} ${each}`)
                .join(", "),
            ]
          : [],
      ),
      labelled("Partitions dropped", firstFew(dropped)),
      labelled("Blocked", blockedTexts(blockers)),
      labelled("Outside", outsideTexts(detail?.matched ? detail.resources : [])),
      labelled(
        "Guard",
        holdTexts({ ...plan, holds: plan.holds.map((each) => ({ ...each, group: each.group && WITHHELD })) }),
      ),
      labelled("Warning", warnings.map(withoutValues)),
      labelled("Error", errors.map(withoutValues)),
    ]),
    ...(family.length > 0 ? ["With those rows:", fenced("text", family.map(printable).join("\n"))] : []),
    "</details>",
  ].join("\n\n");
}
