import { sql } from "drizzle-orm";
import { addUp } from "../../core/lists.ts";
import type { NoticePlan } from "../../core/results.ts";
import { budgetOf, readAllowance, tableSize } from "../../engine/allowance.ts";
import type { AsOf } from "../../engine/survey.ts";
import { survey } from "../../engine/survey.ts";
import type { Notice } from "../../policy/types.ts";
import { toInterval } from "../../policy/values/duration.ts";
import type { Database } from "../../postgres/client/database.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { describeKey } from "../../postgres/rows.ts";
import { all, text } from "../../postgres/sql.ts";
import { dueSince, findLeftovers, readBacklog } from "../../rule/count.ts";
import { matches, sourceOf } from "../../rule/predicate.ts";
import { hasNotice, rowMarks } from "../../rule/row-marks.ts";
import type { Rule } from "../../rule/rule.ts";
import { DEFAULT_SHARE } from "../../state/budgets.ts";
import type { Budget } from "../../state/schema.ts";

/* Who is due a notice: the policy's own rule, with its clock moved on by `before`. */

export interface Ahead {
  /** It matches the rows that will have expired by then, told or not. */
  rule: Rule;
  /** The same, less those whose notice stands. */
  untold: Rule;
  asOf: AsOf;
}

export async function aheadOf(database: Database, own: Rule, notice: Notice, asOf: AsOf): Promise<Ahead> {
  const [{ now = asOf.now } = {}] = await autocommit(database, (tx) =>
    tx.rows<{ now: string }>(
      sql`select (${text(asOf.now)}::timestamptz + ${text(toInterval(notice.before))}::interval)::text as now`,
    ),
  );
  return {
    rule: { ...own, isReady: undefined },
    untold: { ...own, isReady: () => sql`not ${hasNotice(own, notice)}` },
    asOf: { group: asOf.group, tenant: asOf.tenant, now },
  };
}

/** Blocked rows are left out, since they would not go. */
export async function countUntold(database: Database, { untold, asOf }: Ahead): Promise<number> {
  let rows = 0;
  await survey(database, untold, asOf, async (tx, groupSet) => {
    rows += (await readBacklog(tx, groupSet)).rows;
  });
  return rows;
}

export async function judgeNotices(
  database: Database,
  rule: Rule,
  rows: number,
  approved?: Budget[],
): Promise<Budget[]> {
  if (!approved || !rule.guard || rows === 0) return [];
  const allowance = await readAllowance(database, rule.guard, approved);
  const size = await autocommit(database, (tx) =>
    tableSize(tx, rule.table, rows / Math.min(allowance.stated.maxShare || 1, DEFAULT_SHARE)),
  );
  return [budgetOf(allowance, "notices", rows, size)];
}

const EXAMPLES = 5;

export async function previewNotices(
  database: Database,
  own: Rule,
  notice: Notice,
  clock: AsOf,
): Promise<NoticePlan> {
  const ahead = await aheadOf(database, own, notice, clock);
  const [examples, waiting]: [string[], NoticePlan["waiting"]] = [[], []];
  const { from, digest } = rowMarks(own, "notice");

  await survey(database, ahead.untold, ahead.asOf, async (tx, groupSet) => {
    const told = { ...groupSet, rule: ahead.rule };
    const noticeEnds = sql`(select _mark.marked_at from ${from} and _mark.digest = ${digest}) + ${text(toInterval(notice.before))}::interval`;
    const [first, days] = await Promise.all([
      findLeftovers(tx, groupSet, EXAMPLES),
      tx.rows<
        NoticePlan["waiting"][number]
      >(sql`select (_until at time zone 'UTC')::date::text as until, count(*) as rows
        from (select greatest(${noticeEnds}, nullif(${dueSince(told)}, 'infinity')) as _until from ${sourceOf(told)}
          where ${all([matches(told), hasNotice(own, notice)])}) as _told
        where _until > ${text(clock.now)}::timestamptz group by 1`),
    ]);
    examples.push(...first.map(({ key }) => describeKey(own.table, key)));
    waiting.push(...days);
  });
  return {
    handler: notice.handler,
    toTell: await countUntold(database, ahead),
    examples: examples.slice(0, EXAMPLES),
    waiting: addUp("rows", waiting).sort((a, b) => a.until.localeCompare(b.until)),
  };
}
