import type { HistoryReport, HistoryTotal } from "../../core/history.ts";
import { number } from "../prose/amounts.ts";
import { short } from "../prose/coverage.ts";
import { byPeriod, byTable, eventCells, historyTotal } from "../prose/history.ts";
import { code, document, fenced, table, text } from "./syntax.ts";

/** More bars than this have no room for their labels. */
const MOST_BARS = 25;

/** Mermaid writes the numbers on an axis in full, and long ones run into each other. */
const UNITS = [
  { size: 1e6, name: "Millions of rows" },
  { size: 1e3, name: "Thousands of rows" },
];

/** For an auditor. It holds no key and no value of a row. */
export function historyMarkdown({ totals, events }: HistoryReport): string {
  const figures = ["Deleted", "Changed"];
  const amounts = ({ deleted, changed }: Pick<HistoryTotal, "deleted" | "changed">): string[] => [
    number(deleted),
    number(changed),
  ];
  const ofRows = [
    chartOf(totals),
    "## By table",
    table(
      ["Policy", "Table", ...figures],
      byTable(totals).map((each) => [code(each.policy), code(each.table), ...amounts(each)]),
      figures,
    ),
    "## By period",
    table(
      ["Period", "Policy", "Table", ...figures],
      totals.map((each) => [each.period, code(each.policy), code(short(each.table)), ...amounts(each)]),
      figures,
    ),
  ];
  const ofEvents = [
    "## Events",
    ...(events.some(({ kind }) => kind === "restore")
      ? ["Rows that were restored still count in the figures above."]
      : []),
    table(
      ["When", "Policy", "Event", "Detail"],
      events.map((each) => eventCells(each).map(text)),
    ),
  ];
  return document([
    "# Retention history",
    historyTotal(totals),
    ...(totals.length > 0 ? ofRows : []),
    ...(events.length > 0 ? ofEvents : []),
  ]);
}

/** Days become months, and months years, until they fit. */
function chartOf(totals: HistoryTotal[]): string {
  const cut = [10, 7, 4].map((length) =>
    byPeriod(totals.map((each) => ({ ...each, period: each.period.slice(0, length) }))),
  );
  const bars = cut.find(({ length }) => length <= MOST_BARS) ?? cut.at(-1) ?? [];
  const heights = bars.map(({ deleted, changed }) => deleted + changed);
  const highest = Math.max(...heights);
  const { size, name } = UNITS.find((unit) => highest >= unit.size) ?? { size: 1, name: "Rows" };
  return fenced(
    "mermaid",
    [
      "xychart-beta horizontal",
      '  title "Rows deleted or changed"',
      `  x-axis [${bars.map(({ period }) => `"${period}"`).join(", ")}]`,
      `  y-axis "${name}" 0 --> ${highest / size}`,
      `  bar [${heights.map((height) => height / size).join(", ")}]`,
    ].join("\n"),
  );
}
