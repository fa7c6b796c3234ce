import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { deliver } from "../../actions/call/deliver.ts";
import { RetentionError } from "../../core/errors.ts";
import { commitBatch } from "../../engine/batch/commit.ts";
import type { JobKind } from "../../engine/job.ts";
import { forgetLapsed } from "../../engine/lapsed.ts";
import { work } from "../../engine/loop.ts";
import { LAST_TIMEOUT_MS } from "../../engine/sizing.ts";
import { findOldest } from "../../engine/sources/oldest-first.ts";
import { survey } from "../../engine/survey.ts";
import type { Outcome, Turn } from "../../engine/task.ts";
import { failuresOf, task } from "../../engine/task.ts";
import type { Notice } from "../../policy/types.ts";
import { autocommit, setLockTimeout } from "../../postgres/client/database.ts";
import type { Candidate } from "../../postgres/rows.ts";
import { hasKeyIn } from "../../postgres/rows.ts";
import { all } from "../../postgres/sql.ts";
import { withoutBlocked } from "../../rule/family/blockers.ts";
import { matches, matchesWithin, sourceOf } from "../../rule/predicate.ts";
import { recordOf, valuesIn } from "../../rule/resources/records.ts";
import { datesOf, hasNotice, rowMarks } from "../../rule/row-marks.ts";
import type { GroupSet } from "../../rule/rule.ts";
import { settleGroups } from "../../rule/settle.ts";
import { hold, spend } from "../../state/budgets.ts";
import { takeLock } from "../../state/lock.ts";
import { marking, thingsOf } from "../../state/marks.ts";
import { aheadOf, countUntold, judgeNotices } from "./ahead.ts";

/*
 * Tells each row's owner, one at a time, and marks the row with the dates that they were told of. The row is not locked, so the
 * handler may write to it. If its dates change meanwhile, the mark is of no use, which is as it should be.
 */

export const notices: JobKind = {
  takes: ({ kind }) => kind === "notices",

  async plan({ database }, rule, run, approved) {
    const { notice } = rule.policy;
    if (!notice) return undefined;
    const ahead = await aheadOf(database, rule, notice, run);
    const stands = (groupSet: GroupSet): SQL => all([matches(groupSet), hasNotice(rule, notice)]);
    await forgetLapsed(database, ahead.rule, ahead.asOf, rowMarks(rule, "notice"), stands, "due_at");

    const rows = await countUntold(database, ahead);
    const jobs =
      rows > 0 ? [{ slice: { kind: "notices" }, label: `${rule.table.name}, ${rows} notices` }] : [];
    return { before: jobs, budgets: await judgeNotices(database, rule, rows, approved) };
  },

  async do(job) {
    const { engine, policy, run } = job;
    const rule = await job.readRule();
    if (!policy.notice) return;
    const { untold, asOf } = await aheadOf(engine.database, rule, policy.notice, run);

    const groupSets: GroupSet[] = [];
    await survey(engine.database, untold, asOf, async (_tx, groupSet) => void groupSets.push(groupSet));
    for (const groupSet of groupSets)
      await work({ ...job, isUnpaced: true }, task(findUntold, { groupSet, notice: policy.notice }));
  },
};

interface Telling {
  groupSet: GroupSet;
  notice: Notice;
}

async function findUntold(
  { engine }: Turn,
  { after, ...telling }: Telling & { after?: string[] },
): Promise<Outcome> {
  const { groupSet } = telling;
  const { rows, hasMore } = await autocommit(engine.database, (tx) => findOldest(tx, groupSet, after));
  const free = await autocommit(engine.database, (tx) => withoutBlocked(tx, groupSet, rows));
  return {
    next: [
      ...free.map((row) => task(tell, { ...telling, row })),
      ...(hasMore ? [task(findUntold, { ...telling, after: rows.at(-1)?.position })] : []),
    ],
  };
}

async function tell(
  turn: Turn,
  { groupSet: planned, notice, row }: Telling & { row: Candidate },
): Promise<Outcome> {
  const { engine, id } = turn;
  const {
    groupSets: [groupSet],
    failures,
  } = await settleGroups(engine.database, planned.rule, planned.now, [{ values: row.group, size: 1 }]);
  if (!groupSet) return { failedGroups: failures };
  const { rule } = groupSet;
  const { table } = rule;

  const overdrawn = await autocommit(engine.database, (tx) => spend(tx, id, new Map([["notices", 1]])));
  if (overdrawn.length > 0) {
    await engine.database.transaction((tx) => hold(tx, id, overdrawn));
    return { stop: "held" };
  }

  return commitBatch({ ...turn, timeoutMs: LAST_TIMEOUT_MS }, async (tx) => {
    // Two runs take turns at a row, and the second then finds the mark.
    const [, , [due]] = await Promise.all([
      setLockTimeout(tx, LAST_TIMEOUT_MS),
      takeLock(tx, "notice", id.policy, row.key),
      tx.rows<{ record: string; dates: string }>(sql`
        select ${recordOf(table, table.name, notice.columns).value}::text as record, ${datesOf(rule)} as dates
        from ${sourceOf(groupSet)} where ${matchesWithin(groupSet, hasKeyIn(table, [row.key]))}`),
    ]);
    if (!due) return {};

    const [answer] = await deliver(engine.memory.clients.handlers, notice, [valuesIn(due.record)]);
    if (answer instanceof RetentionError)
      return { trouble: "faulty", alone: answer, failedRows: failuresOf(groupSet, [row], answer) };

    const { set } = rowMarks(rule, "notice");
    const told = thingsOf([{ container: "", name: row.key, state: due.dates }]);
    tx.later(
      marking(
        set,
        id.runId,
        told,
        sql`clock_timestamp()`,
        sql`state = excluded.state, marked_at = excluded.marked_at, due_at = excluded.due_at`,
      ),
    );
    return { size: 1, counts: { notified: 1 } };
  });
}
