import type { StatsReport, Totals } from "../../commands/health.ts";
import { type Line, prose, styled } from "../text.ts";
import { paragraphs, table } from "./layout.ts";
import { count, elapsed, number, percent, period, rows } from "./words.ts";

const SHOWN_TENANTS = 10;
const FIGURES = ["rows", "cleanups", "average", "failed", "error rate"];

export function statsView(
  { sinceSeconds, coversDays, total, policies, tenants, moreTenants }: StatsReport,
  filter: string[],
): Line[] {
  const since = coversDays
    ? `${coversDays} days (the log goes back no further; see history)`
    : period(sinceSeconds);
  const matching = filter.length > 0 ? ` match ${filter.join(" ")}` : "";
  if (total.cleanups === 0) return [`No cleanups in the last ${since}${matching}.`];
  const summary =
    `${rows(total.rows)} in ${count(total.cleanups, "cleanup")}, ` +
    `${elapsed(total.averageDurationMs)} each on average, error rate ${percent(total.errorRate)}.`;
  const hidden = Math.max(0, tenants.length - SHOWN_TENANTS) + moreTenants;
  return paragraphs([[styled("bold", `Last ${since}: `), prose(summary)]], totalsTable("policy", policies), [
    ...totalsTable("tenant", tenants.slice(0, SHOWN_TENANTS)),
    ...(hidden > 0 ? [`  and ${number(hidden)} more: see --json or --tenant`] : []),
  ]);
}

function totalsTable(by: string, totals: (Totals & { name: string })[]): Line[] {
  const body = totals.map((its) => [
    its.name,
    number(its.rows),
    number(its.cleanups),
    elapsed(its.averageDurationMs),
    number(its.failures),
    its.failures > 0 ? styled("red", percent(its.errorRate)) : "0%",
  ]);
  return body.length > 0 ? table([by, ...FIGURES], body, FIGURES) : [];
}
