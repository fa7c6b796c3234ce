import {
  type CoverageReport,
  type CoverageStatus,
  type CoveringPolicy,
  STATUSES,
  type TableCoverage,
} from "../../commands/coverage/report.ts";
import { inWords, oneLine } from "../../core/words.ts";
import { policiesIn, SHORTFALLS, short } from "../../output/prose/coverage.ts";
import { type Line, prose, type Style, styled } from "../text.ts";
import { command, field, firstFew, paragraphs, table } from "./layout.ts";
import { bytes, count, number } from "./words.ts";

const STYLES: Record<CoverageStatus, Style> = {
  covered: "green",
  family: "green",
  exempt: "dim",
  undecided: "yellow",
};

export function coverageView(report: CoverageReport): Line[] {
  const body = report.tables.map((each) => [
    short(each.table),
    bytes(each.bytes),
    styled(STYLES[each.status], each.status),
    decisionText(each),
  ]);
  const tally = STATUSES.map(
    (status) => `${number(report.tables.filter((each) => each.status === status).length)} ${status}`,
  );
  const undecided = report.tables.find(({ status }) => status === "undecided");
  return paragraphs(
    body.length > 0 ? table(["table", "size", "status", "decision"], body, ["size"]) : [],
    ...[...policiesIn(report), ...report.onRequest].map(policyLines),
    [[styled("bold", "Coverage: "), prose(`${count(body.length, "table")}: ${tally.join(", ")}.`)]],
    undecided ? adviceLines(short(undecided.table)) : [],
  );
}

function decisionText({ status, policies, otherPolicies, exempt = "" }: TableCoverage): string {
  switch (status) {
    case "covered":
      return inWords(
        policies.filter(({ goesWith }) => !goesWith).map(({ name }) => name),
        "and",
      );
    case "family":
      return `with ${firstFew([...new Set(policies.map((each) => short(each.table)))], 3).join(", ")}`;
    case "exempt":
      return oneLine(exempt);
    case "undecided":
      return firstFew(
        otherPolicies.map(({ name, because }) => `${name} ${SHORTFALLS[because]}`),
        2,
      ).join("; ");
  }
}

const policyLines = ({ name, rule, description, owner }: CoveringPolicy): Line[] => [
  [styled("bold", name)],
  ...field("rule", [rule]),
  ...field("purpose", description ? [oneLine(description)] : []),
  ...field("owner", owner ? [oneLine(owner)] : []),
];

const adviceLines = (name: string): Line[] => [
  [prose("Give each undecided table a policy, or say why it needs none:")],
  ["  ", command("tables:")],
  ["    ", command(`${/^[\w.]+$/.test(name) ? name : JSON.stringify(name)}: { exempt: REASON }`)],
];
