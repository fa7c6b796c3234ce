/* What an auditor is shown. It holds no key and no value of a row, and nothing prunes it. */

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { HistoryEvent, HistoryTotal } from "../core/history.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { ALWAYS, text, texts } from "../postgres/sql.ts";
import { iso } from "./past-runs.ts";
import { dailyTotals, events } from "./schema.ts";
import type { RunPolicyId } from "./types.ts";

export function addEvent(
  tx: Transaction,
  {
    kind,
    policy,
    runId = null,
    detail = null,
  }: Pick<HistoryEvent, "kind" | "policy"> & Partial<HistoryEvent>,
): void {
  tx.later(
    sql`insert into ${events} (kind, policy, run_id, detail) values (${kind}, ${policy}, ${runId}, ${detail})`,
  );
}

/** Each batch appends its own lines, so that two never wait for the same one. */
export function addToHistory(
  tx: Transaction,
  policy: string,
  lines: Omit<HistoryTotal, "period" | "policy">[],
): void {
  const changed = lines.filter((line) => line.deleted > 0 || line.changed > 0);
  if (changed.length === 0) return;
  tx.later(sql`insert into ${dailyTotals} (day, policy, table_name, deleted, changed)
    select (now() at time zone 'UTC')::date, ${text(policy)}, *
    from json_to_recordset(${JSON.stringify(changed)}::json) as lines ("table" text, deleted bigint, changed bigint)`);
}

/** Adds up the lines of days that are over. */
export const mergeHistory = (tx: Transaction): Promise<number> =>
  tx.affect(sql`with lines as (
      delete from ${dailyTotals} where id in (
        select id from ${dailyTotals} where not merged and day < (now() at time zone 'UTC')::date limit 100000 for update skip locked)
      returning *)
    insert into ${dailyTotals} (day, policy, table_name, deleted, changed, merged)
    select day, policy, table_name, sum(deleted), sum(changed), true from lines group by 1, 2, 3`);

/** Adds an event, unless the last one has this version of the rule already. */
export function noteRule(
  tx: Transaction,
  { runId, policy }: RunPolicyId,
  fingerprint: string,
  words: string,
): void {
  tx.later(sql`insert into ${events} (kind, policy, run_id, detail, fingerprint)
    select 'rule', ${text(policy)}, ${runId}::uuid, ${text(words)}, ${text(fingerprint)}
    where ${text(fingerprint)} is distinct from (
      select fingerprint from ${events} where policy = ${policy} and kind = 'rule' order by id desc limit 1)`);
}

export async function hasEverDeleted(tx: Transaction, policy: string, table: string): Promise<boolean> {
  return (
    (
      await tx.rows(
        sql`select from ${dailyTotals} where policy = ${policy} and table_name = ${table} limit 1`,
      )
    ).length > 0
  );
}

export interface HistoryFilter {
  /** An interval. Default: from the start. */
  since?: string;
  by: "day" | "month";
  policies?: string[];
}

/** `table` is null in totals that came from an earlier release's log, which did not say it. */
export function readHistory(
  tx: Transaction,
  { since, by, policies }: HistoryFilter,
): Promise<[(Omit<HistoryTotal, "table"> & { table: string | null })[], HistoryEvent[]]> {
  const start = since
    ? sql`((now() - ${text(since)}::interval) at time zone 'UTC')::date`
    : sql`'-infinity'::date`;
  const isWanted = (names: string[] = []): SQL =>
    policies ? sql`policy = any(${texts([...policies, ...names])})` : ALWAYS;
  return Promise.all([
    tx.rows<HistoryTotal>(sql`
      select to_char(day, ${text(by === "day" ? "YYYY-MM-DD" : "YYYY-MM")}) as period, policy, table_name as table,
        sum(deleted) as deleted, sum(changed) as changed
      from ${dailyTotals} where day >= ${start} and ${isWanted()} group by 1, 2, 3 order by 1, 2, 3`),
    tx.rows<HistoryEvent>(sql`select ${iso(sql`at`)} as at, kind, policy, run_id as "runId",
        nullif(concat_ws(' ', detail, '(version ' || left(md5(fingerprint), 7) || ')'), '') as detail from ${events}
      where (at at time zone 'UTC')::date >= ${start} and ${isWanted(["*"])} order by ${events.at}, id`),
  ]);
}
