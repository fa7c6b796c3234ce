import { type SQL, sql } from "drizzle-orm";
import { formatNumber } from "../../policy/limits.ts";
import { inWords } from "../../policy/suggest.ts";
import type { Cohort } from "../cohort.ts";
import type { Transaction } from "../database.ts";
import { groupSettings, isInGroup, matches, sourceOf, whereOf } from "../predicate.ts";
import { isDatabaseStep } from "../rule.ts";
import { aliased, all } from "../sql.ts";

/** Rows that the policy treats in a way that its author may not expect. */
export interface OddRows {
  rows: number;
  /** The rest of a sentence that begins with their number. */
  words: string;
}

export const describeOddRows = ({ rows, words }: OddRows): string =>
  `${formatNumber(rows)} ${rows === 1 ? "row has" : "rows have"} ${words}`;

export async function countOddRows(tx: Transaction, cohort: Cohort): Promise<OddRows[]> {
  const { rule, steps } = cohort;
  const inGroups =
    rule.groupBy.length > 0 ? sql`${aliased(rule.table)}, ${groupSettings(cohort)}` : aliased(rule.table);
  const standIns = [...(rule.age?.standIns ?? []), ...(rule.at?.standIns ?? [])];
  const kinds: [from: SQL, condition: SQL, words: string][] = standIns.map(({ column, condition, words }) => [
    inGroups,
    all([isInGroup(cohort), condition, whereOf(rule)]),
    `${words} in "${column}", which counts as no date. If such dates are real, give the time as { sql }.`,
  ]);
  for (const { rewritten } of steps.filter(isDatabaseStep)) {
    if (!rewritten) continue;
    const stamps = inWords(
      rewritten.stamps.map((name) => `"${name}"`),
      "and",
    );
    kinds.push([
      sourceOf(cohort),
      all([matches(cohort), rewritten.condition]),
      `been written to since ${stamps} was stamped, and { sql } values are not set twice. ` +
        "Have the application clear the stamp when it uses a row again.",
    ]);
  }

  const found: OddRows[] = [];
  for (const [from, condition, words] of kinds) {
    const [counted] = await tx.rows<{ rows: number }>(
      sql`select count(*) as rows from ${from} where ${condition}`,
    );
    if (counted?.rows) found.push({ rows: counted.rows, words });
  }
  return found;
}
