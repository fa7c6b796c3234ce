import { refused } from "../core/errors.ts";
import { parseDuration, toMilliseconds } from "../policy/values/duration.ts";
import type { Database } from "../postgres/client/database.ts";
import { LOG_DAYS } from "../state/expire.ts";
import { schemaExists } from "../state/migrate.ts";
import { type LogFilter, type LogTotal, readTotals } from "../state/totals.ts";
import type { StatsReport, Totals } from "./health.ts";

/** Keeps a report well inside what a Lambda function may return. */
const MAX_TENANTS = 1000;

const MAX_PERIOD_SECONDS = 1000 * 365 * 86_400;

export async function stats(
  database: Database,
  request: Partial<LogFilter> & { since?: string },
): Promise<StatsReport> {
  const { since = "7 days", sinceSeconds = toMilliseconds(parseDuration(since)) / 1000 } = request;
  const filter = { ...request, sinceSeconds };
  if (!(sinceSeconds > 0 && sinceSeconds <= MAX_PERIOD_SECONDS)) {
    throw refused("The period must be above zero and at most 1,000 years.");
  }
  const sums = await database.transaction(
    async (tx) => ((await schemaExists(tx)) ? readTotals(tx, filter) : []),
    { readOnly: true },
  );
  const named = (by: "policy" | "tenant") =>
    sums.flatMap((sum) => (sum.by === by ? [{ name: sum.name, ...totalsOf(sum) }] : []));
  const tenants = named("tenant");
  return {
    sinceSeconds,
    ...(sinceSeconds > LOG_DAYS * 86_400 && { coversDays: LOG_DAYS }),
    total: totalsOf(sums.find((sum) => sum.by === "all")),
    policies: named("policy"),
    tenants: tenants.slice(0, MAX_TENANTS),
    moreTenants: Math.max(0, tenants.length - MAX_TENANTS),
  };
}

function totalsOf(sum: LogTotal | undefined): Totals {
  if (!sum?.cleanups) return { rows: 0, cleanups: 0, failures: 0, averageDurationMs: 0, errorRate: 0 };
  const { rows, cleanups, failures, durationMs } = sum;
  return {
    rows,
    cleanups,
    failures,
    averageDurationMs: durationMs / cleanups,
    errorRate: failures / cleanups,
  };
}
