import type { HistoryReport } from "../../core/history.ts";
import { number } from "../../output/prose/amounts.ts";
import { byPeriod, byTable, eventCells, historyTotal } from "../../output/prose/history.ts";
import type { Line } from "../text.ts";
import { prose, styled } from "../text.ts";
import { paragraphs, table } from "./layout.ts";

const BAR_WIDTH = 40;

export function historyView({ totals, events }: HistoryReport): Line[] {
  const periods = byPeriod(totals);
  const most = Math.max(...periods.map(({ deleted, changed }) => deleted + changed));
  const bar = (mark: string, amount: number): string => mark.repeat(Math.ceil((BAR_WIDTH * amount) / most));
  const figures = ["deleted", "changed"];

  const bars = periods.map(({ period, deleted, changed }) => [
    period,
    number(deleted),
    number(changed),
    styled("cyan", bar("█", deleted) + bar("░", changed)),
  ]);
  const tables = byTable(totals).map((each) => [
    each.policy,
    each.table,
    number(each.deleted),
    number(each.changed),
  ]);
  return paragraphs(
    [[prose(historyTotal(totals))]],
    totals.length > 0 ? table(["period", ...figures, ""], bars, figures) : [],
    totals.length > 0 ? table(["policy", "table", ...figures], tables, figures) : [],
    events
      .map(eventCells)
      .map(([at = "", policy, what, detail]) => [
        "  ",
        styled("dim", at),
        "  ",
        prose(`${policy}: ${what}${detail ? `. ${detail}` : ""}`),
      ]),
  );
}
