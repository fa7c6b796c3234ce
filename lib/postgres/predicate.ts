import { type SQL, sql } from "drizzle-orm";
import { isLookup } from "../policy/setting.ts";
import { overlaps } from "./cascade.ts";
import type { Cohort } from "./cohort.ts";
import { groupColumns } from "./groups.ts";
import { identity } from "./rows.ts";
import {
  isDatabaseStep,
  isRanked,
  type KeepRule,
  type RelatedWrite,
  type Rule,
  type Timing,
} from "./rule.ts";
import {
  ALWAYS,
  aliased,
  all,
  any,
  cast,
  column,
  constant,
  fragment,
  integer,
  lines,
  list,
  name,
  texts,
} from "./sql.ts";

/*
 * The rule as SQL: a row expires when it matches `where`, an expire rule hits and no keep rule holds.
 * `plan`, the guard and every batch build their statements from these same parts.
 */

export const whereOf = ({ policy }: Rule): SQL | undefined =>
  policy.where ? fragment(policy.where) : undefined;

const isFreeOf = (keep: KeepRule): SQL | undefined => {
  if (keep.kind === "newest") return undefined;
  return keep.kind === "related" ? sql`not ${keep.holds}` : sql`${keep.holds} is not true`;
};

/** The related row still has to be written, and is not one of the policy's own that a keep rule holds. */
export function isToWrite(cohort: Cohort, { join, pending }: RelatedWrite): SQL {
  const { table, keep } = cohort.rule;
  if (keep.length === 0 || !overlaps(join.table, table)) return pending;
  const address = (alias: string): SQL[] =>
    ["tableoid", "ctid"].map((part) => sql`${column(table.name, part)} = ${column(alias, part)}`);
  return sql`${pending} and not exists (select from ${aliased(table)} where ${all([...address(join.alias), isKept(cohort)])})`;
}

function hasWork({ steps }: Cohort, toWrite: (related: RelatedWrite) => SQL): SQL {
  return any(
    steps.filter(isDatabaseStep).flatMap(({ pending, related }) => {
      if (!related) return pending ? [pending] : [];
      const { table, alias, on } = related.join;
      return [sql`exists (select from ${aliased(table, alias)} where ${on} and ${toWrite(related)})`];
    }),
  );
}

/** Some action still has work to do on the row. */
export const isPending = (cohort: Cohort): SQL => hasWork(cohort, (related) => isToWrite(cohort, related));

/** Newest by age, then by key. */
function rankOf(cohort: Cohort): SQL[] {
  const { table, age } = cohort.rule;
  const key = identity(table).map(({ value }) => value);
  // An update gives a keyless row a new address, which must not lift it above the rows it tied with.
  const tieBreak =
    table.key.length === 0 ? [sql`${hasWork(cohort, ({ pending }) => pending)}::int`, ...key] : key;
  return [age?.value ?? sql`null`, ...tieBreak];
}

const markOf = (cohort: Cohort, mark: string): SQL[] =>
  rankOf(cohort).map((_, index) => name(`${mark}_${index}`));

/** Not true of an undated row, nor where the group has too few rows to set the mark. */
const isOlderThan = (cohort: Cohort, mark: string): SQL =>
  sql`((${list(rankOf(cohort))}) < (${list(markOf(cohort, mark).map((each) => sql`_g.${each}`))})
    and ${cohort.rule.age?.isDated})`;

/** The row is in the group that `_g` holds. */
export function isInGroup({ rule, groups }: Cohort): SQL | undefined {
  if (rule.groupBy.length === 0) return undefined;
  return all(
    groupColumns(rule).map((value, index) =>
      groups[0]?.values[index] === null
        ? sql`${value} is null`
        : sql`${value} = ${column("_g", `_value_${index}`)}`,
    ),
  );
}

/** The dated rows of `_g`'s group that match `where` and `conditions`, newest first. */
export function newestFirst(cohort: Cohort, conditions: (SQL | undefined)[] = []): SQL {
  const { rule } = cohort;
  const [age, ...rest] = rankOf(cohort);
  return sql`from ${aliased(rule.table)}
    where ${all([isInGroup(cohort), rule.age?.isDated, whereOf(rule), ...conditions])}
    order by ${list([age, ...rest].map((value) => sql`${value} desc`))}`;
}

/** `_g`: each group's number, values, cut-off and counts. */
export function groupSettings({ rule, groups }: Cohort): SQL {
  const numbers = (values: (number | undefined)[]) => values.map((value) => value?.toString() ?? null);
  const settings = [
    ...rule.groupBy.map(({ type }, index) => ({
      name: `_value_${index}`,
      type,
      values: groups.map(({ values }) => values[index] ?? null),
    })),
    ...rule.keep.flatMap(({ kind }, index) =>
      kind === "newest"
        ? [
            {
              name: `_keep${index}`,
              type: "bigint",
              values: numbers(groups.map(({ newest }) => newest[index])),
            },
          ]
        : [],
    ),
    { name: "_beyond", type: "bigint", values: numbers(groups.map(({ beyondNewest }) => beyondNewest)) },
    { name: "_cutoff", type: rule.age?.type ?? "text", values: groups.map(({ cutoff }) => cutoff ?? null) },
  ];
  return sql`(select _n, ${list(settings.map((each) => sql`${cast(name(each.name), each.type)}`))}
    from unnest(${list(settings.map(({ values }) => texts(values)))})
      with ordinality as _settings (${list(settings.map((each) => name(each.name)))}, _n)) as _g`;
}

/**
 * `_g` with its marks: for each newest-N rule, the rank of the Nth row. They are found by the statement
 * that uses them, so a mark is never stale. Absent where the rule needs nothing of its groups.
 */
export function groupsOf(cohort: Cohort): SQL | undefined {
  const { rule } = cohort;
  if (rule.groupBy.length === 0 && !isRanked(rule)) return undefined;
  const mark = (count: string, conditions?: (SQL | undefined)[]): SQL =>
    sql`left join lateral (
      select ${list(rankOf(cohort))} ${newestFirst(cohort, conditions)}
      offset ${column("_g", count)} - 1 limit 1
    ) as ${name(`${count}_mark`)} (${list(markOf(cohort, count))}) on true`;
  const marks = rule.keep.flatMap(({ kind }, index) => (kind === "newest" ? [mark(`_keep${index}`)] : []));
  if (rule.policy.expire.beyondNewest !== undefined) marks.push(mark("_beyond", rule.keep.map(isFreeOf)));
  return sql`(with _marked as materialized (select * from ${groupSettings(cohort)}\n${lines(marks)})
    table _marked) as _g`;
}

/** The policy's table, beside `_g` where there is one. */
export function sourceOf(cohort: Cohort, table: SQL = aliased(cohort.rule.table)): SQL {
  const groups = groupsOf(cohort);
  return groups ? sql`${table},\n${groups}` : table;
}

/** The place of the row's group in the cohort, from 1. */
export const groupNumber = ({ rule }: Cohort): SQL => (rule.groupBy.length > 0 ? sql`_g._n` : sql`1::bigint`);

const isBefore = ({ value, isDated, column }: Timing, cutoff: SQL): SQL =>
  column ? sql`(${value} < ${cutoff} and ${isDated})` : sql`${value} < ${cutoff}`;

/** An expire rule hits, or there is none. */
export function isOverdue(cohort: Cohort): SQL {
  const { rule, groups, atCutoff } = cohort;
  const hits: SQL[] = [];
  if (rule.age && rule.policy.expire.after !== undefined) {
    const cutoff = groups.length > 1 ? sql`_g._cutoff` : constant(groups[0]?.cutoff ?? null, rule.age.type);
    hits.push(isBefore(rule.age, cutoff));
  }
  if (rule.at) hits.push(atCutoff ? isBefore(rule.at, constant(atCutoff, rule.at.type)) : sql`false`);
  if (rule.policy.expire.beyondNewest !== undefined) hits.push(isOlderThan(cohort, "_beyond"));
  return hits.length > 0 ? any(hits) : ALWAYS;
}

export const isDue = (cohort: Cohort): SQL => all([whereOf(cohort.rule), isOverdue(cohort)]);

/** For each keep rule: it does not hold. Never null. */
export const notKept = (cohort: Cohort): SQL[] =>
  cohort.rule.keep.map(
    (keep, index) => isFreeOf(keep) ?? sql`(${isOlderThan(cohort, `_keep${index}`)}) is true`,
  );

export const isExpired = (cohort: Cohort): SQL => all([isDue(cohort), ...notKept(cohort)]);

/** The whole rule, over `sourceOf`. */
export const matches = (cohort: Cohort): SQL =>
  all([isInGroup(cohort), isExpired(cohort), isPending(cohort)]);

/** The same for rows already narrowed to a few, with the rule hidden so that the planner stays on those. */
export const matchesWithin = (cohort: Cohort, narrowing: SQL | undefined): SQL =>
  all([narrowing, isInGroup(cohort), sql`(${all([isExpired(cohort), isPending(cohort)])}) is true`]);

/** Some keep rule holds the row, which may be in any group. Needs no `_g`. */
export function isKept(cohort: Cohort): SQL {
  const holds = cohort.rule.keep.map((keep, index) => {
    if (keep.kind !== "newest") return sql`${keep.holds} is true`;
    if (!isLookup(keep.count)) return isAmongNewest(cohort, integer(keep.count));
    // Another cohort's group has a number that was not looked up, so all its rows count as kept.
    const count = sql`(select max(${column("_g", `_keep${index}`)}) from ${groupSettings(cohort)}
      where ${all([isInGroup(cohort)])})`;
    return isAmongNewest(cohort, sql`coalesce(${count}, ${integer(Number.MAX_SAFE_INTEGER)})`);
  });
  return any(holds);
}

function isAmongNewest(cohort: Cohort, count: SQL): SQL {
  const { rule } = cohort;
  const rank = rankOf(cohort);
  const own = [...groupColumns(rule), ...rank];
  const names = own.map((_, index) => name(`_own_${index}`));
  const sameGroup = groupColumns(rule).map(
    (value, index) => sql`(${value} = ${names[index]} or (${value} is null and ${names[index]} is null))`,
  );
  const newer = sql`(${list(rank)}) > (${list(names.slice(sameGroup.length))})`;
  return sql`((${all([whereOf(rule)])}) is true and ((${rule.age?.isDated}) is not true or not exists (
    select from (select ${list(own)}, ${count}) as _own (${list(names)}, _count), lateral (
      select from ${aliased(rule.table)} where ${all([...sameGroup, whereOf(rule), rule.age?.isDated, newer])}
      offset _own._count - 1 limit 1) as _nth)))`;
}
