import { sql } from "drizzle-orm";
import type { Transaction } from "../../postgres/client/database.ts";
import { asTexts, identity, type Term } from "../../postgres/rows.ts";
import { all, cast, integer, list, text } from "../../postgres/sql.ts";
import { WHOLE_TABLE } from "../../rule/groups.ts";
import { groupNumber, matches } from "../../rule/predicate.ts";
import { type GroupSet, soleTiming } from "../../rule/rule.ts";
import { type Found, findRows, ROWS_PER_SEARCH, type Source } from "./source.ts";

interface OldestFirst {
  kind: "oldest-first";
  after?: string[];
}

/** A keyset on age and key, which an index on the age serves. */
export const oldestFirst: Source<OldestFirst> = {
  split: async () => [{ kind: "oldest-first" }],
  label: ({ table }) => `${table.name}, oldest first`,
  next: async (_database, _rule, slice) => ({
    groups: [WHOLE_TABLE],
    async search(tx, groupSet, after) {
      const { rows, hasMore } = await findOldest(tx, groupSet, after?.position ?? slice.after);
      return { rows: rows.map((row) => ({ ...row, rest: { ...slice, after: row.position } })), hasMore };
    },
    share: 1,
  }),
  cut: (slice, stop) => stop.after && { before: [slice], after: stop },
};

/**
 * Group by group, oldest first. A row's rank depends only on newer rows, so in this order acting on one
 * never changes the fate of the next, and the outcome is the same at any batch size.
 */
function orderOf(groupSet: GroupSet): Term[] {
  const { rule } = groupSet;
  const dated = rule.age && { value: sql`coalesce(${rule.age.moment}, '-infinity')`, type: "timestamptz" };
  const time = soleTiming(rule) ?? dated;
  const group = groupSet.groups.length > 1 ? [{ value: groupNumber(groupSet), type: "bigint" }] : [];
  return [...group, ...(time ? [time] : []), ...identity(rule.table)];
}

export async function findOldest(
  tx: Transaction,
  groupSet: GroupSet,
  after?: string[],
): Promise<{ rows: Found[]; hasMore: boolean }> {
  const order = orderOf(groupSet);
  const values = order.map(({ value }) => value);
  const start =
    after && order.map(({ type }, index) => sql`(select ${cast(text(after[index] ?? null), type)})`);
  const rest = sql`${all([matches(groupSet), start && sql`(${list(values)}) > (${list(start)})`])}
    order by ${list(values)} limit ${integer(ROWS_PER_SEARCH)}`;
  const rows = await findRows(tx, groupSet, rest, sql`, ${asTexts(values)} as position`);
  return { rows, hasMore: rows.length === ROWS_PER_SEARCH };
}
