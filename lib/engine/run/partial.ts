import { sql } from "drizzle-orm";
import type { Database } from "../../postgres/client/database.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { describeKey, hasKeyIn, keyOf } from "../../postgres/rows.ts";
import { aliased } from "../../postgres/sql.ts";
import { findLeftovers } from "../../rule/count.ts";
import { isPending } from "../../rule/predicate.ts";
import { type Rule, wholeRule } from "../../rule/rule.ts";
import { readPartial } from "../../state/partial.ts";
import type { Run } from "../../state/runs.ts";
import { MOST_ERRORS } from "./report.ts";
import { survey } from "./survey.ts";

/**
 * Of the large rows that this run or an earlier one began: those that no run will go on with. `error` names each
 * that has lost something and stays, once.
 */
export async function reviewPartial(
  database: Database,
  run: Run,
  rule: Rule,
): Promise<{ settled?: string[]; error?: string }> {
  const { table } = rule;
  const begun = await autocommit(database, (tx) =>
    readPartial(tx, rule, (rule.inScope ?? rule.asked) && run.id),
  );
  if (begun.length === 0) return {};
  const among = hasKeyIn(
    table,
    begun.map(({ key }) => key),
  );
  const due = new Set<string>();
  await survey(database, rule, run, async (tx, groupSet) => {
    for (const { key } of await findLeftovers(tx, groupSet, begun.length, among)) due.add(key);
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
  return {
    settled: settled.map(({ key }) => key),
    error: errors.slice(0, MOST_ERRORS).join("\n") || undefined,
  };
}
