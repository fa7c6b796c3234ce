import type { HistoryEvent, HistoryTotal } from "../../core/history.ts";
import { groupBy, sum } from "../../core/lists.ts";
import { moment, number, rows } from "./amounts.ts";
import { short } from "./coverage.ts";

type Amounts = Pick<HistoryTotal, "deleted" | "changed">;

export const amountsOf = (totals: Amounts[]): Amounts => ({
  deleted: sum(totals.map(({ deleted }) => deleted)),
  changed: sum(totals.map(({ changed }) => changed)),
});

/** Every day, month or year from the first to the last, so that a time in which nothing was done shows. */
export function byPeriod(totals: HistoryTotal[]): (Amounts & { period: string })[] {
  const own = groupBy(totals, ({ period }) => period);
  const [first = "", last = ""] = [totals[0]?.period, totals.at(-1)?.period];
  const periods = new Set<string>();
  for (const day = new Date(first); day <= new Date(last); day.setUTCDate(day.getUTCDate() + 1))
    periods.add(day.toISOString().slice(0, first.length));
  return [...periods].map((period) => ({ period, ...amountsOf(own.get(period) ?? []) }));
}

/** By policy, and within it the largest first. */
export const byTable = (totals: HistoryTotal[]): Omit<HistoryTotal, "period">[] =>
  [...groupBy(totals, ({ policy, table }) => JSON.stringify([policy, table])).values()]
    .flatMap((own) =>
      own.slice(0, 1).map(({ policy, table }) => ({ policy, table: short(table), ...amountsOf(own) })),
    )
    .sort((a, b) => a.policy.localeCompare(b.policy) || b.deleted + b.changed - a.deleted - a.changed);

export function historyTotal(totals: HistoryTotal[]): string {
  const { deleted, changed } = amountsOf(totals);
  const [first, last] = [totals[0]?.period, totals.at(-1)?.period];
  if (!first) return "No row was deleted or changed.";
  return `${rows(deleted)} deleted and ${number(changed)} changed, ${first === last ? `${first.length > "YYYY-MM".length ? "on" : "in"} ${first}` : `from ${first} to ${last}`} (UTC).`;
}

const EVENTS: Record<HistoryEvent["kind"], string> = {
  approval: "approved",
  pause: "paused",
  resume: "resumed",
  restore: "restored",
  rule: "new rule",
};

export const eventCells = ({ at, kind, policy, detail, runId }: HistoryEvent): string[] => [
  moment(at),
  policy === "*" ? "all policies" : policy,
  EVENTS[kind],
  [detail, kind !== "rule" && runId && `(run ${runId})`].filter(Boolean).join(" "),
];
