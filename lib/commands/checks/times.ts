import { sql } from "drizzle-orm";
import type { Moment, Path, TimeSource } from "../../policy/types.ts";
import type { Column } from "../../postgres/catalog/catalog.ts";
import { epochUnits } from "../../postgres/catalog/epoch.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { findColumn } from "../../rule/binder.ts";
import type { Rule } from "../../rule/rule.ts";
import type { Warning } from "./warning.ts";

/** A policy's `age` and `expire.at`, as far as they are columns. */
function timeColumnsOf({
  policy,
  table,
}: Rule): (Column & Extract<TimeSource, { column: string }> & { path: Path })[] {
  const moments: [Path, Moment | undefined][] = [
    [["age"], policy.age],
    [["expire", "at"], policy.expire.at],
  ];
  return moments.flatMap(([path, moment = []]) =>
    moment.flatMap((source) =>
      "column" in source ? [{ ...source, ...findColumn(table, source.column), path }] : [],
    ),
  );
}

/** Read in too fine a unit, every row dates from 1970, which counts as no date. In too coarse a one, none is due yet. */
export async function misreadEpochs(tx: Transaction, rule: Rule): Promise<Warning[]> {
  const warnings: Warning[] = [];
  for (const { path, name, unit } of timeColumnsOf(rule)) {
    for (const found of unit ? await epochUnits(tx, rule.table, name) : []) {
      if (found === unit || found === null) continue;
      const message = `column "${name}" is read as ${unit}, but has values that look like ${found}. Those rows never expire.`;
      warnings.push({ path, message });
    }
  }
  return warnings;
}

/** `default now()` writes such a column in the connection's zone, and we read it as UTC. */
export async function zonelessTimes(tx: Transaction, rule: Rule): Promise<Warning[]> {
  const zoneless = timeColumnsOf(rule).filter(
    ({ baseType, timezone }) => baseType === "timestamp" && !timezone,
  );
  if (zoneless.length === 0) return [];
  const [zone] = await tx.rows<{ name: string }>(sql`
    select reset_val as name from pg_settings
    where name = 'TimeZone' and exists (
      select from generate_series(now(), now() + interval '9 months', interval '3 months') as moment
      where moment at time zone reset_val <> moment at time zone 'UTC')`);
  return (zone ? zoneless : []).map(({ path, name }) => ({
    path,
    message:
      `column "${name}" has no time zone and is read as UTC, but this database is on ${zone?.name}. If it holds ` +
      `local times, rows expire early or late. Write { column: ${name}, timezone: ${zone?.name} }, or timezone: UTC.`,
  }));
}
