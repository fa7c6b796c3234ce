import { type SQL, sql } from "drizzle-orm";
import { formatNumber } from "../core/words.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { countRows } from "../postgres/rows.ts";
import { aliased, all } from "../postgres/sql.ts";
import { groupSettings, isInGroup, matches, sourceOf } from "../rule/predicate.ts";
import { type GroupSet, isDatabaseStep } from "../rule/rule.ts";

/** Rows that the policy treats in a way that its author may not expect. */
export interface OddRows {
  rows: number;
  /** The rest of a sentence that begins with their number. */
  words: string;
}

export const describeOddRows = ({ rows, words }: OddRows): string =>
  `${formatNumber(rows)} ${rows === 1 ? "row has" : "rows have"} ${words}`;

export async function countOddRows(tx: Transaction, groupSet: GroupSet): Promise<OddRows[]> {
  const { rule, steps } = groupSet;
  const inGroups =
    rule.groupBy.length > 0 ? sql`${aliased(rule.table)}, ${groupSettings(groupSet)}` : aliased(rule.table);
  const standIns = [...(rule.age?.standIns ?? []), ...(rule.at?.standIns ?? [])];
  const kinds: [from: SQL, condition: SQL, words: string][] = standIns.map(({ column, condition, words }) => [
    inGroups,
    all([isInGroup(groupSet), condition, rule.where]),
    `${words} in "${column}", which counts as no date. If such dates are real, give the time as { sql }.`,
  ]);
  for (const { oddRows } of steps.filter(isDatabaseStep)) {
    if (oddRows) kinds.push([sourceOf(groupSet), all([matches(groupSet), oddRows.condition]), oddRows.words]);
  }

  const found: OddRows[] = [];
  for (const [from, condition, words] of kinds) {
    const rows = await countRows(tx, sql`${from} where ${condition}`);
    if (rows > 0) found.push({ rows, words });
  }
  return found;
}
