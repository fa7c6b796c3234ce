import { type SQL, sql } from "drizzle-orm";
import { components } from "../core/components.ts";
import type { Blocker } from "../core/results.ts";
import type { Table, TableName } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { asTexts, type Candidate, countRows, describeKey, isAt, keyOf } from "../postgres/rows.ts";
import { aliased, all, column, integer, paired, qualified, text, texts } from "../postgres/sql.ts";
import { canBeBlocked, stuck } from "./family/blockers.ts";
import { blockerOf } from "./family/remedy.ts";
import { groupColumns } from "./groups.ts";
import { groupNumber, matches, sourceOf } from "./predicate.ts";
import type { GroupSet, SettledGroup } from "./rule.ts";

/** How many rows of each group. */
export type Counts = Map<SettledGroup, number>;

export function countsOf({ groups }: GroupSet, counted: { n: number; rows: number }[]): Counts {
  const byNumber = new Map(counted.map(({ n, rows }) => [n, rows]));
  return new Map(groups.map((group, index) => [group, byNumber.get(index + 1) ?? 0]));
}

export async function countMatches(tx: Transaction, groupSet: GroupSet, within?: SQL): Promise<Counts> {
  return countsOf(
    groupSet,
    await tx.rows(sql`select ${groupNumber(groupSet)} as n, count(*) as rows
      from ${sourceOf(groupSet)} where ${all([within, matches(groupSet)])} group by 1`),
  );
}

/** Stops counting at `most`, so that the cost does not follow the table. */
export const countUpTo = (tx: Transaction, table: Table, where: SQL, most: number): Promise<number> =>
  countRows(tx, sql`(select from ${aliased(table)} where ${where} limit ${integer(most)}) as _rows`);

export interface Extent {
  /** Of the longest partition, as it is now. */
  pages: number;
  /** The planner's guess, which it scales to the table's present length even without statistics. */
  rows: number;
}

export async function extentOf(tx: Transaction, table: Table): Promise<Extent> {
  const [[length], rows] = await Promise.all([
    tx.rows<{ pages: number }>(sql`
      select coalesce(max(pg_relation_size(oid::oid)), 0) / current_setting('block_size')::int as pages
      from unnest(${texts([table.oid, ...table.descendants])}) as oid`),
    estimateRows(tx, table),
  ]);
  return { pages: length?.pages ?? 0, rows };
}

export async function estimateRows(tx: Transaction, table: TableName): Promise<number> {
  const [explained] = await tx.rows<{ "QUERY PLAN": [{ Plan: { "Plan Rows": number } }] }>(
    sql`explain (format json) select from ${qualified(table)}`,
  );
  return explained?.["QUERY PLAN"][0].Plan["Plan Rows"] ?? 0;
}

/** For a `with recursive`: `_matched`, `_stuck`, and `_unblocked`, the rows that would be acted on. */
export function unblocked(groupSet: GroupSet): SQL {
  const { table } = groupSet.rule;
  return sql`_matched as materialized (
      select row_number() over () as _root, ${column(table.name, "tableoid")} as _oid,
        ${column(table.name, "ctid")} as _tid, ${dueSince(groupSet)} as _due, ${dateOf(groupSet)} as _date
      from ${sourceOf(groupSet)} where ${matches(groupSet)}),
    ${stuck(groupSet, { relation: sql`_matched` })},
    _unblocked as (select * from ${paired(sql`table _matched`, sql`select _root, true as _stays from _staying`, "_root")} as _each where _stays is null)`;
}

const dateOf = ({ rule }: GroupSet): SQL => (rule.age ?? rule.at)?.moment ?? sql`null::timestamptz`;

/** When a rule of time first hit the row. */
export function dueSince(groupSet: GroupSet): SQL {
  const { age, at } = groupSet.rule;
  const afters = texts(groupSet.groups.map(({ after }) => after ?? null));
  const aged = age && sql`${age.moment} + (select ${afters}::interval[])[${groupNumber(groupSet)}]`;
  return sql`least(${aged ?? sql`null`}, ${at?.moment ?? sql`null`}, 'infinity'::timestamptz)`;
}

export interface Backlog {
  /** Expired rows that are not blocked. */
  rows: number;
  blocked: number;
  /** A row may be held by several. */
  blockers: Blocker[];
  oldest?: { key: string; date: string; overdueSeconds?: number };
}

export async function readBacklog(tx: Transaction, groupSet: GroupSet): Promise<Backlog> {
  const { rule } = groupSet;
  const now = sql`${text(groupSet.now)}::timestamptz`;
  const [found] = await tx.rows<{
    rows: number;
    blocked: number;
    blockers: [obstacle: number, rows: number][];
    oldest: { key: string; date: string; overdue: number | null } | null;
  }>(sql`with recursive ${unblocked(groupSet)}
    select (select count(*) from _unblocked) as rows,
      (select count(*) from _staying) as blocked,
      to_json(array(select json_build_array(_obstacle, count(*)) from _stuck group by _obstacle order by _obstacle)) as blockers,
      (select json_build_object('key', ${keyOf(rule.table)}, 'date', _oldest._date,
          'overdue', case when _oldest._due between '0001-01-01' and ${now}
            then extract(epoch from ${now} - _oldest._due) end)
        from (select * from _unblocked where isfinite(_date) order by _date limit 1) as _oldest
        join ${aliased(rule.table)} on ${isAt(rule.table.name, "_oldest")}) as oldest`);
  const oldest = found?.oldest ?? undefined;
  const blockers: Blocker[] = [];
  for (const [obstacle, rows] of found?.blockers ?? [])
    blockers.push(await blockerOf(tx, groupSet, obstacle, rows));
  return {
    rows: found?.rows ?? 0,
    blocked: found?.blocked ?? 0,
    blockers,
    oldest: oldest && {
      key: describeKey(rule.table, oldest.key),
      date: oldest.date,
      overdueSeconds: oldest.overdue ?? undefined,
    },
  };
}

/** Some of the expired rows that are not blocked, all as of one moment. */
export function findLeftovers(
  tx: Transaction,
  groupSet: GroupSet,
  most: number,
  among?: SQL,
): Promise<Candidate[]> {
  const { rule } = groupSet;
  const rows = sql`select ${keyOf(rule.table)} as key, ${asTexts(groupColumns(rule))} as group`;
  const left = canBeBlocked(groupSet)
    ? sql`with recursive ${unblocked(groupSet)} ${rows}
        from _unblocked join ${aliased(rule.table)} on ${isAt(rule.table.name, "_unblocked")} where ${all([among])}`
    : sql`${rows} from ${sourceOf(groupSet)} where ${all([among, matches(groupSet)])}`;
  // A planner that saw the limit would scan the table in the hope of finding that many soon.
  return tx.rows<Candidate>(sql`with _left as materialized (${left}) table _left limit ${integer(most)}`);
}

/** All the expired rows that are not blocked, in an order in which they can go. */
export async function findInOrder(tx: Transaction, groupSet: GroupSet): Promise<Candidate[]> {
  const { rule } = groupSet;
  const rows = await tx.rows<
    Candidate & { n: number; after: number[] | null }
  >(sql`with recursive ${unblocked(groupSet)}
    select ${keyOf(rule.table)} as key, ${asTexts(groupColumns(rule))} as group, _each._root as n, _each._first as after
    from ${paired(sql`table _unblocked`, sql`select _root, json_agg(_by) as _first from _waits group by _root`, "_root")} as _each
    join ${aliased(rule.table)} on ${isAt(rule.table.name, "_each")}`);
  const byNumber = new Map(rows.map((row) => [row.n, row]));
  return components(rows, ({ after }) => (after ?? []).flatMap((n) => byNumber.get(n) ?? [])).flatMap(
    (members) =>
      members.map(({ key, group }) =>
        members.length > 1 ? { key, group, cycle: members[0]?.key } : { key, group },
      ),
  );
}
