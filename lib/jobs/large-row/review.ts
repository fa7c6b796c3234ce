import { sql } from "drizzle-orm";
import { MOST_ERRORS } from "../../core/errors.ts";
import type { Review } from "../../engine/job.ts";
import { survey } from "../../engine/survey.ts";
import { displayName, fullName } from "../../postgres/catalog/catalog.ts";
import type { Database } from "../../postgres/client/database.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { describeKey, hasKeyIn, keyOf } from "../../postgres/rows.ts";
import { aliased } from "../../postgres/sql.ts";
import { countUpTo, findLeftovers } from "../../rule/count.ts";
import { isPending } from "../../rule/predicate.ts";
import { type Rule, wholeRule } from "../../rule/rule.ts";
import { forgetPartial, forgetPartialMembers, readPartial, readPartialMembers } from "../../state/partial.ts";
import type { Run } from "../../state/runs.ts";

/**
 * Of the large rows that this run or an earlier one began: those that no run will go on with. `error` names each
 * that has lost something and stays, once.
 */
export async function reviewPartial(database: Database, run: Run, rule: Rule): Promise<Review> {
  const { table } = rule;
  const [begun, members] = await autocommit(database, (tx) =>
    Promise.all([
      readPartial(tx, rule, (rule.inScope ?? rule.asked) && run.id),
      readPartialMembers(tx, rule),
    ]),
  );
  if (begun.length + members.length === 0) return {};
  const among = hasKeyIn(table, [...begun.map(({ key }) => key), ...members.map(({ top }) => top)]);
  const due = new Set<string>();
  await survey(database, rule, run, async (tx, groupSet) => {
    for (const { key } of await findLeftovers(tx, groupSet, begun.length + members.length, among))
      due.add(key);
  });
  // Read last, so that a row which another run finishes meanwhile is not taken for one that stays.
  const unfinished = await autocommit(database, (tx) =>
    tx.rows<{ key: string }>(
      sql`select ${keyOf(table)} as key from ${aliased(table)} where ${among} and ${isPending(wholeRule(rule))}`,
    ),
  );
  const settled = begun.filter(({ key }) => !due.has(key));
  const errors = settled
    .filter((each) => each.begun && unfinished.some(({ key }) => key === each.key))
    .map(
      ({ key }) =>
        `row ${describeKey(table, key)} is partly deleted: it was protected, or stopped matching, after some of its family had gone.`,
    );
  const over = members.filter(({ top }) => !unfinished.some(({ key }) => key === top));
  for (const member of over) {
    const home = rule.tables.find((each) => fullName(each) === fullName(member));
    if (home && (await autocommit(database, (tx) => countUpTo(tx, home, hasKeyIn(home, [member.key]), 1)))) {
      errors.push(
        `row ${describeKey(home, member.key)} of "${displayName(home)}" is partly deleted: it left the family of row ` +
          `${describeKey(table, member.top)} after some of its own children had gone.`,
      );
    }
  }
  return {
    settle: (tx) =>
      Promise.all([
        forgetPartial(
          tx,
          rule,
          settled.map(({ key }) => key),
        ),
        forgetPartialMembers(
          tx,
          over.map(({ id }) => id),
        ),
      ]),
    error: errors.slice(0, MOST_ERRORS).join("\n") || undefined,
  };
}
