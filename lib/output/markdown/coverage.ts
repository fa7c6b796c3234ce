import {
  type CoverageReport,
  type CoverageStatus,
  type CoveringPolicy,
  STATUSES,
  type TableCoverage,
} from "../../commands/coverage/report.ts";
import { formatProblem } from "../../core/errors.ts";
import { groupBy, sum } from "../../core/lists.ts";
import { printable } from "../../core/words.ts";
import { bytes, count, firstFew, moment, number } from "../prose/amounts.ts";
import { policiesIn, SHORTFALLS, short } from "../prose/coverage.ts";
import { familyDiagram } from "./diagram.ts";
import { code, document, type Fact, facts, fenced, table, text } from "./syntax.ts";

const MEANINGS: Record<CoverageStatus, string> = {
  covered: "A policy deletes or changes its rows",
  family: "Its rows are deleted only with the rows of another table",
  exempt: "It needs no policy, for the reason given",
  undecided: "No policy removes its rows, and no reason is given",
};

/** A retention schedule for an auditor. */
export function coverageMarkdown(report: CoverageReport): string {
  const { database, asOf, tables, problems } = report;
  const named = (name: string): string => code(short(name));
  const having = (status: CoverageStatus): TableCoverage[] => tables.filter((each) => each.status === status);
  const listed = (
    status: CoverageStatus,
    headings: string[],
    cells: (each: TableCoverage) => string[],
  ): string[] =>
    tableOf(
      ["Table", "Size", ...headings],
      having(status).map((each) => [named(each.table), size(each.bytes), ...cells(each)]),
    );
  const policies = policiesIn(report);
  const families = groupBy(
    tables.flatMap(({ table: child, policies }) =>
      policies.flatMap(({ name, goesWith: [parent] = [] }) =>
        parent ? { name, table: short(child), parent: short(parent) } : [],
      ),
    ),
    ({ name }) => name,
  );
  const several = (items: string[]): string => firstFew([...new Set(items)], 3).join(", ");

  return document([
    "# Retention schedule",
    `Database ${code(database)}, with ${count(tables.length, "table")}, on ${moment(asOf)}. ` +
      "This states what the policies say, and not that they have run. Tables are listed largest first.",
    ...tableOf(
      ["Status", "Tables", "Size", "Meaning"],
      STATUSES.map((status) => [
        having(status).length > 0 ? `[${status}](#${status}-tables)` : status,
        number(having(status).length),
        size(sum(having(status).map((each) => each.bytes))),
        MEANINGS[status],
      ]),
    ),
    ...section(
      "Errors",
      "These parts of the policy file do not fit the database, and count for nothing below.",
      problems.length > 0 ? [fenced("text", problems.map(formatProblem).map(printable).join("\n"))] : [],
    ),
    ...section(
      "Policies",
      "",
      policies.flatMap((policy) => policyBlocks(policy, families.get(policy.name)?.length ?? 0)),
    ),
    ...section(
      "Erasure on request",
      "These act only on the rows that somebody asks for, so they cover no table.",
      report.onRequest.flatMap((policy) => policyBlocks(policy, 0)),
    ),
    ...section(
      "Rows that no policy may change",
      "A row that one of these hangs on stays too.",
      tableOf(
        ["Table", "Kept", "Reason"],
        tables.flatMap((each) =>
          each.keep.map(({ rule, reason = "" }) => [named(each.table), text(rule), text(reason)]),
        ),
      ),
    ),
    ...section(
      "Data outside the database",
      "This is done for every row of these tables that any policy deletes.",
      tableOf(
        ["Table", "Action"],
        tables.flatMap((each) => each.resources.map((action) => [named(each.table), text(action)])),
      ),
    ),
    ...section(
      "What goes with what",
      "An arrow leads from a table to those whose rows are deleted on its account. The lists below have every table.",
      policies.flatMap(({ name, table: root }) => {
        const branches = families.get(name);
        return branches ? [`### Deleted by ${text(name)}`, familyDiagram(short(root), branches)] : [];
      }),
    ),
    ...section(
      "Covered tables",
      "",
      listed("covered", ["Policies", "Rows are also deleted by"], ({ policies }) => [
        policies.flatMap(({ name, goesWith }) => (goesWith ? [] : code(name))).join(", "),
        policies.flatMap(({ name, goesWith }) => (goesWith ? code(name) : [])).join(", "),
      ]),
    ),
    ...section(
      "Family tables",
      "A row here is deleted on account of the row that it hangs on. One that hangs on none stays.",
      listed("family", ["Goes with", "Policies"], ({ policies, exempt }) => [
        several(policies.flatMap(({ goesWith = [] }) => goesWith.map(named))),
        policies.map(({ name }) => code(name)).join(", ") +
          (exempt ? `, though it is exempt: ${text(exempt)}` : ""),
      ]),
    ),
    ...section(
      "Exempt tables",
      "",
      listed("exempt", ["Reason"], ({ exempt = "" }) => [text(exempt)]),
    ),
    ...section(
      "Undecided tables",
      "",
      listed("undecided", ["Note"], ({ otherPolicies }) => [
        otherPolicies.map(({ name, because }) => `${code(name)} ${SHORTFALLS[because]}`).join("; "),
      ]),
    ),
  ]);
}

const size = (amount: number): string => bytes(amount).replace(" ", "\u00a0");

const tableOf = (headings: string[], body: string[][]): string[] =>
  body.length > 0 ? [table(headings, body, ["Tables", "Size"])] : [];

/** With no blocks, no section. */
const section = (title: string, lead: string, blocks: string[]): string[] =>
  blocks.length > 0 ? [`## ${title}`, ...(lead ? [lead] : []), ...blocks] : [];

function policyBlocks(policy: CoveringPolicy, relatives: number): string[] {
  const { name, rule, description, owner, undo, table: root } = policy;
  const stated: Fact[] = [
    ["Table", code(short(root))],
    ["Purpose", description && text(description)],
    ["Owner", owner && text(owner)],
    ["Rule", text(rule)],
    ["Undo", undo && `A copy of what it deletes or changes is kept for a further ${undo}.`],
    ["Also deleted", relatives > 0 ? `Rows of ${count(relatives, "other table")}.` : undefined],
  ];
  return [`### ${text(name)}`, facts(stated)];
}
