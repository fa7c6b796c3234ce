import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { Database } from "../postgres/client/database.ts";
import { autocommit } from "../postgres/client/database.ts";
import { name, text } from "../postgres/sql.ts";
import { sourceOf } from "../rule/predicate.ts";
import type { RowMarks } from "../rule/row-marks.ts";
import type { GroupSet, Rule } from "../rule/rule.ts";
import { isScoped } from "../rule/scope.ts";
import { forgetMarks, inSet } from "../state/marks.ts";
import { marks } from "../state/schema.ts";
import type { AsOf } from "./survey.ts";
import { survey } from "./survey.ts";

/**
 * Forgets the marks of rows that no longer meet `holds`, or are gone. Each group has its own settings, so those that still do
 * are ticked off first. `tick` is a column that says when that was last done.
 */
export async function forgetLapsed(
  database: Database,
  rule: Rule,
  asOf: AsOf,
  { set, digest }: RowMarks,
  holds: (groupSet: GroupSet) => SQL,
  tick: "due_at" | "marked_at",
): Promise<void> {
  if (isScoped(asOf)) return;
  const [oldest] = await autocommit(database, (tx) =>
    tx.rows<{ now: string }>(
      sql`select clock_timestamp()::text as now from ${marks} where ${inSet(set)} limit 1`,
    ),
  );
  if (!oldest) return;

  const { failures } = await survey(database, rule, asOf, async (tx, groupSet) => {
    await tx.affect(sql`with _holding as materialized (select ${digest} as _digest from ${sourceOf(groupSet)} where ${holds(groupSet)})
      update ${marks} set ${name(tick)} = clock_timestamp() where ${inSet(set)} and digest in (table _holding)`);
  });
  if (failures.length === 0)
    await autocommit(database, (tx) =>
      forgetMarks(tx, set, sql`${name(tick)} < ${text(oldest.now)}::timestamptz`),
    );
}
