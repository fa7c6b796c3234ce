import { type SQL, sql } from "drizzle-orm";
import { isLookup } from "../policy/values/setting.ts";
import { overlaps } from "../postgres/catalog/catalog.ts";
import type { RowSet } from "../postgres/rows.ts";
import { identity, isAt } from "../postgres/rows.ts";
import {
  ALWAYS,
  aliased,
  all,
  any,
  cast,
  column,
  constant,
  integer,
  lines,
  list,
  name,
  text,
  texts,
} from "../postgres/sql.ts";
import { groupColumns } from "./groups.ts";
import type { DatabaseStep, Join } from "./rule.ts";
import {
  type GroupSet,
  isDatabaseStep,
  isRanked,
  type KeepRule,
  type RelatedWrite,
  removesRows,
  soleTiming,
  type Timing,
} from "./rule.ts";

/*
 * The rule as SQL: a row expires when it matches `where`, an expire rule hits and no keep rule holds.
 * `plan`, the guard and every batch build their statements from these same parts.
 */

const isFreeOf = (keep: KeepRule): SQL | undefined => {
  if (keep.kind === "newest") return undefined;
  return keep.kind === "related"
    ? (keep.free ?? sql`not ${keep.condition}`)
    : sql`${keep.condition} is not true`;
};

/**
 * No surviving row of the policy's table has the related row too. Where the steps delete the rows of a `batch`, every
 * other row survives for now, and the last to go sees to the related row. Otherwise a row survives unless it has expired.
 */
export function isUnshared(groupSet: GroupSet, join: Join, batch?: RowSet): SQL {
  if (!join.isShareable) return ALWAYS;
  const whole = { ...groupSet, rule: { ...groupSet.rule, narrowing: undefined } };
  const groups = groupsOf(whole);
  const goes =
    batch && removesRows(groupSet)
      ? sql`exists (select from ${batch.relation} where ${isAt(join.own.name, "_batch")})`
      : sql`exists (select ${groups ? sql`from ${groups}` : sql``} where ${all([isInGroup(whole), isExpired(whole)])})`;
  return sql`not exists (select from ${aliased(join.own)} where ${join.on} and not ${goes})`;
}

/** The related row still has to be written, is not shared, and is not one of the policy's own that a keep rule holds. */
export function isToWrite(groupSet: GroupSet, related: RelatedWrite, batch?: RowSet): SQL {
  const { table, keep } = groupSet.rule;
  const { join } = related;
  const pending = all([related.pending, isUnshared(groupSet, join, batch)]);
  if (keep.length === 0 || !overlaps(join.table, table)) return pending;
  const address = (alias: string): SQL[] =>
    ["tableoid", "ctid"].map((part) => sql`${column(table.name, part)} = ${column(alias, part)}`);
  return sql`${pending} and not exists (select from ${aliased(table)} where ${all([...address(join.alias), isKept(groupSet)])})`;
}

function hasWork({ steps }: GroupSet, isLeft: (related: RelatedWrite, step: DatabaseStep) => SQL): SQL {
  return any(
    steps.filter(isDatabaseStep).flatMap((step) => {
      const related = step.related ?? step.deletesRelated;
      if (!related) return step.pending ? [step.pending] : [];
      const { from, on } = related.join;
      return [sql`exists (select from ${from} where ${all([on, isLeft(related, step)])})`];
    }),
  );
}

/** Some action still has work to do on the row. */
export const isPending = (groupSet: GroupSet): SQL =>
  hasWork(groupSet, (related, { role }) =>
    role === "write"
      ? isToWrite(groupSet, related)
      : all([related.pending, isUnshared(groupSet, related.join)]),
  );

/** Newest by age, then by key. */
function rankOf(groupSet: GroupSet): SQL[] {
  const { table, age } = groupSet.rule;
  const key = identity(table).map(({ value }) => value);
  // An update gives a keyless row a new address, which must not lift it above the rows it tied with.
  const tieBreak =
    table.key.length === 0 ? [sql`${hasWork(groupSet, ({ pending }) => pending)}::int`, ...key] : key;
  return [age?.value ?? sql`null`, ...tieBreak];
}

const markOf = (groupSet: GroupSet, mark: string): SQL[] =>
  rankOf(groupSet).map((_, index) => name(`${mark}_${index}`));

/** Not true of an undated row, nor where the group has too few rows to set the mark. */
const isOlderThan = (groupSet: GroupSet, mark: string): SQL =>
  sql`((${list(rankOf(groupSet))}) < (${list(markOf(groupSet, mark).map((each) => sql`_g.${each}`))})
    and ${groupSet.rule.age?.isDated})`;

/** The row is in the group that `_g` holds. A lone group is named, so that an index can give its rows in order. */
export function isInGroup({ rule, groups }: GroupSet): SQL | undefined {
  if (rule.groupBy.length === 0) return undefined;
  return all(
    rule.groupBy.map(({ name: grouped, type }, index) => {
      const [own, first] = [column(rule.table.name, grouped), groups[0]?.values[index]];
      if (first === null) return sql`${own} is null`;
      return first !== undefined && groups.length === 1
        ? sql`${own} = (select ${cast(text(first), type)})`
        : sql`${own} = ${column("_g", `_value_${index}`)}`;
    }),
  );
}

/** The dated rows of `_g`'s group that match `where` and `conditions`, newest first. */
export function newestFirst(groupSet: GroupSet, conditions: (SQL | undefined)[] = []): SQL {
  const { rule } = groupSet;
  const [age, ...rest] = rankOf(groupSet);
  return sql`from ${aliased(rule.table)}
    where ${all([isInGroup(groupSet), rule.age?.isDated, rule.where, ...conditions])}
    order by ${list([age, ...rest].map((value) => sql`${value} desc`))}`;
}

/** `_g`: each group's number, values, cut-off and counts. */
export function groupSettings({ rule, groups }: GroupSet): SQL {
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
export function groupsOf(groupSet: GroupSet): SQL | undefined {
  const { rule } = groupSet;
  if (rule.groupBy.length === 0 && !isRanked(rule)) return undefined;
  const mark = (count: string, conditions?: (SQL | undefined)[]): SQL =>
    sql`left join lateral (
      select ${list(rankOf(groupSet))} ${newestFirst(groupSet, conditions)}
      offset ${column("_g", count)} - 1 limit 1
    ) as ${name(`${count}_mark`)} (${list(markOf(groupSet, count))}) on true`;
  const marks = rule.keep.flatMap(({ kind }, index) => (kind === "newest" ? [mark(`_keep${index}`)] : []));
  if (rule.policy.expire.beyondNewest !== undefined) marks.push(mark("_beyond", rule.keep.map(isFreeOf)));
  return sql`(with _marked as materialized (select * from ${groupSettings(groupSet)}\n${lines(marks)})
    table _marked) as _g`;
}

/** The policy's table, beside `_g` where there is one. */
export function sourceOf(groupSet: GroupSet, table: SQL = aliased(groupSet.rule.table)): SQL {
  const groups = groupsOf(groupSet);
  return groups ? sql`${table},\n${groups}` : table;
}

/** The place of the row's group in the group set, from 1. */
export const groupNumber = ({ rule }: GroupSet): SQL =>
  rule.groupBy.length > 0 ? sql`_g._n` : sql`1::bigint`;

const isBefore = ({ value, isDated, column }: Timing, cutoff: SQL): SQL =>
  column ? sql`(${value} < ${cutoff} and ${isDated})` : sql`${value} < ${cutoff}`;

/** An expire rule hits, or there is none. */
export function isOverdue(groupSet: GroupSet): SQL {
  const { rule, groups, atCutoff } = groupSet;
  const hits: SQL[] = [];
  if (rule.age && rule.policy.expire.after !== undefined) {
    const cutoff = groups.length > 1 ? sql`_g._cutoff` : constant(groups[0]?.cutoff ?? null, rule.age.type);
    hits.push(isBefore(rule.age, cutoff));
  }
  if (rule.at) hits.push(atCutoff ? isBefore(rule.at, constant(atCutoff, rule.at.type)) : sql`false`);
  if (rule.policy.expire.beyondNewest !== undefined) hits.push(isOlderThan(groupSet, "_beyond"));
  return hits.length > 0 ? any(hits) : ALWAYS;
}

export const isDue = (groupSet: GroupSet): SQL =>
  all([
    groupSet.rule.inScope,
    groupSet.rule.narrowing,
    groupSet.rule.asked,
    groupSet.rule.where,
    isOverdue(groupSet),
    groupSet.rule.isReady?.(groupSet.now),
  ]);

/** For each keep rule: it does not hold. Never null. */
export const notKept = (groupSet: GroupSet): SQL[] =>
  groupSet.rule.keep.map(
    (keep, index) => isFreeOf(keep) ?? sql`(${isOlderThan(groupSet, `_keep${index}`)}) is true`,
  );

export const isExpired = (groupSet: GroupSet): SQL => all([isDue(groupSet), ...notKept(groupSet)]);

/** The whole rule, over `sourceOf`. */
export const matches = (groupSet: GroupSet): SQL =>
  all([isInGroup(groupSet), isExpired(groupSet), isPending(groupSet)]);

/** The same for rows already narrowed to a few, with the rule hidden so that the planner stays on those. */
export const matchesWithin = (groupSet: GroupSet, narrowing: SQL | undefined): SQL =>
  all([
    narrowing,
    isInGroup(groupSet),
    inDuePartitions(groupSet),
    sql`(${all([isExpired(groupSet), isPending(groupSet)])}) is true`,
  ]);

/** Left in view where it spares the planner the partitions that are too new. */
function inDuePartitions(groupSet: GroupSet): SQL | undefined {
  const { rule, groups } = groupSet;
  const isRanged = rule.table.rangeColumns.includes(soleTiming(rule)?.column ?? "");
  return isRanged && groups.length === 1 ? isOverdue(groupSet) : undefined;
}

/** Some keep rule holds the row, which may be in any group. Needs no `_g`. */
export function isKept(groupSet: GroupSet): SQL {
  const holds = groupSet.rule.keep.map((keep, index) => {
    if (keep.kind !== "newest") return sql`${keep.condition} is true`;
    if (!isLookup(keep.count)) return isAmongNewest(groupSet, integer(keep.count));
    // Another group set's group has a number that was not looked up, so all its rows count as kept.
    const count = sql`(select max(${column("_g", `_keep${index}`)}) from ${groupSettings(groupSet)}
      where ${all([isInGroup(groupSet)])})`;
    return isAmongNewest(groupSet, sql`coalesce(${count}, ${integer(Number.MAX_SAFE_INTEGER)})`);
  });
  return any(holds);
}

function isAmongNewest(groupSet: GroupSet, count: SQL): SQL {
  const { rule } = groupSet;
  const rank = rankOf(groupSet);
  const own = [...groupColumns(rule), ...rank];
  const names = own.map((_, index) => name(`_own_${index}`));
  const sameGroup = groupColumns(rule).map(
    (value, index) => sql`(${value} = ${names[index]} or (${value} is null and ${names[index]} is null))`,
  );
  const newer = sql`(${list(rank)}) > (${list(names.slice(sameGroup.length))})`;
  return sql`((${all([rule.where])}) is true and ((${rule.age?.isDated}) is not true or not exists (
    select from (select ${list(own)}, ${count}) as _own (${list(names)}, _count), lateral (
      select from ${aliased(rule.table)} where ${all([...sameGroup, rule.where, rule.age?.isDated, newer])}
      offset _own._count - 1 limit 1) as _nth)))`;
}
