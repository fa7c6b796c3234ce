import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { sum } from "../../core/lists.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { inside } from "../../postgres/client/database.ts";
import { countRows } from "../../postgres/rows.ts";
import { cast, name, qualified, text, texts } from "../../postgres/sql.ts";
import type { Counts } from "../../rule/count.ts";
import { countMatches, estimateRows } from "../../rule/count.ts";
import { readGroups, WHOLE_TABLE } from "../../rule/groups.ts";
import type { GroupSet, Rule, Step } from "../../rule/rule.ts";
import { decidingJoins, isOutsideStep, isRanked, linksOf, removesRows } from "../../rule/rule.ts";
import { settleGroups } from "../../rule/settle.ts";
import type { Partitioning } from "../../rule/timing.ts";
import type { Partition } from "./catalog.ts";
import { isIn } from "./catalog.ts";
/** Why none of the rule's partitions can go while it has rows. */
export function hindranceOf(rule: Rule): string | undefined {
  if (isRanked(rule)) return "the policy counts the newest rows";
  if (decidingJoins(rule).length > 0) return "rows of another table may keep its rows";
  if (rule.isReady) return "each row needs its notice";
  if (rule.steps.some(isOutsideStep)) return "its rows name things outside the database";
  if (linksOf(rule).length > 0) return "other rows hang on its rows";
  const isDoneByDrop = (step: Step): boolean => step.role === "remove";
  return rule.steps.every(isDoneByDrop) ? undefined : "an earlier action needs its rows";
}

export const cutoffsOf = (
  { rule, groups, atCutoff }: GroupSet,
  { timing }: Partitioning,
): (string | null)[] =>
  timing === rule.age ? groups.map(({ cutoff }) => cutoff ?? null) : [atCutoff ?? null];

/** The bounds alone show that every row matches, if they lie before the cutoff. None is a stand-in for no date. */
export function isProvenByBounds(
  { policy, keep, groupBy, table }: Rule,
  { timing, column }: Partitioning,
  from: SQL,
): SQL {
  if (!timing.column || policy.where || keep.length > 0 || groupBy.length > 0) return sql`false`;
  return sql`(select ${timing.moment} > '1971-01-01' from (select ${from} as ${name(column.name)}) as ${name(table.name)}) is true`;
}

/** About 100 MB. Counting more would take longer than a transaction should. */
export const MOST_PAGES_COUNTED = 12_800;

/** No test of a partition goes on for longer. */
export const SLOW_MS = 1_000;

/** Writers wait while the rows are tested again under the lock. So a partition goes row by row unless it is small, or its test is quick. */
export async function isQuickToTest(tx: Transaction, { oid }: Partition, ms: number): Promise<boolean> {
  return (
    ms < 150 ||
    (ms < SLOW_MS &&
      (await tx.rows(sql`select where pg_relation_size(${text(oid)}::oid) < 10000000`)).length > 0)
  );
}

export type Verdict = { rows: Counts; isEstimate?: boolean; isProven?: boolean } | { reason: string };

/** Whether every row of the partition matches the rule now, lookups included. An empty one has no `rows`. */
export async function testPartition(
  tx: Transaction,
  rule: Rule,
  now: string,
  partitioning: Partitioning,
  partition: Partition,
): Promise<Verdict> {
  const { timing, column } = partitioning;
  if (partition.hasDependents) return { reason: "a view or another object depends on it" };
  if ((await tx.rows(sql`select from ${qualified(partition)} limit 1`)).length === 0)
    return (await isStillPast(tx, rule, now, partitioning, partition))
      ? { rows: new Map() }
      : { reason: STRADDLES };
  const reason = hindranceOf(rule) ?? partition.hindrance;
  if (reason) return { reason };

  const within = isIn(rule, partitioning, partition);
  const groups = await readGroups(inside(tx), rule, {}, within);
  const { groupSets } = await settleGroups(inside(tx), rule, now, groups);
  const served = groupSets.filter(
    ({ steps, skipsArchive }) => steps.length === rule.steps.length && !skipsArchive,
  );
  if (sum(served.map((each) => each.groups.length)) < groups.length)
    return { reason: "the policy or an action is off for some of its rows" };

  const [from, to] = [partition.range?.from, partition.range?.to].map((bound) =>
    cast(text(bound ?? null), column.type),
  );
  const [bounds] = await tx.rows<{ isPast: boolean; isProven: boolean }>(sql`
    select ${partitioning.timeAt(to ?? sql`null`)} <= all(${cast(texts(served.flatMap((each) => cutoffsOf(each, partitioning))), `${timing.type}[]`)}) as "isPast",
      ${isProvenByBounds(rule, partitioning, from ?? sql`null`)} as "isProven"`);
  if (!bounds?.isPast) return { reason: STRADDLES };

  const [whole] = served.flatMap((each) => each.groups);
  if (bounds.isProven && whole) {
    const isEstimate = partition.pages > MOST_PAGES_COUNTED;
    const rows = await (isEstimate ? estimateRows(tx, partition) : countRows(tx, qualified(partition)));
    return { rows: new Map([[whole, rows]]), isEstimate, isProven: true };
  }
  const [total, ...counted] = await Promise.all([
    countRows(tx, qualified(partition)),
    ...served.map((each) => countMatches(tx, each, within)),
  ]);
  const rows = new Map(counted.flatMap((counts) => [...counts]));
  return sum([...rows.values()]) === total
    ? { rows }
    : { reason: "some of its rows are kept, or do not match" };
}

/** An empty partition has no group to ask, but a policy without groups has lookups that may have changed. */
async function isStillPast(
  tx: Transaction,
  rule: Rule,
  now: string,
  partitioning: Partitioning,
  { range }: Partition,
): Promise<boolean> {
  if (rule.groupBy.length > 0) return true;
  const { groupSets } = await settleGroups(inside(tx), rule, now, [WHOLE_TABLE]);
  const [cutoff = null] = groupSets.filter(removesRows).flatMap((each) => cutoffsOf(each, partitioning));
  const past = await tx.rows(
    sql`select where ${partitioning.timeAt(cast(text(range?.to ?? null), partitioning.column.type))} <= ${cast(text(cutoff), partitioning.timing.type)}`,
  );
  return past.length > 0;
}

export const STRADDLES = "it straddles the cutoff";
