import { type SQL, sql } from "drizzle-orm";
import { asFailure, RetentionError } from "../core/errors.ts";
import type { Database } from "../postgres/client/database.ts";
import { troubleOf } from "../postgres/client/errors.ts";
import { type Address, addressOf, describeKey, inPages, isAmong, keyOf, rowSetOf } from "../postgres/rows.ts";
import { aliased, all } from "../postgres/sql.ts";
import { extentOf } from "./count.ts";

import type { Rule } from "./rule.ts";

/** An error that rows raised while they were only being counted or searched: says which key and which row. */
export async function blame(database: Database, rule: Rule, thrown: unknown): Promise<RetentionError> {
  const error = asFailure(thrown);
  if (troubleOf(error) !== "faulty") return error;
  const { where } = rule;
  const parts: [string, SQL | undefined][] = [
    ["where", where],
    ["age", rule.age?.moment],
    ["expire.at", rule.at?.moment],
    ...rule.keep.map((keep, index): [string, SQL | undefined] => [
      `keep[${index}]`,
      "condition" in keep ? keep.condition : undefined,
    ]),
  ];
  const blaming = (culprit: string): RetentionError =>
    new RetentionError(error.kind, `${culprit}: ${error.message}`, error.code);
  // The rows that match `where` come first, since it is often there to shield the rest of the rule.
  for (const shield of new Set([where, undefined])) {
    for (const [key, part] of parts) {
      const row = part && (await failingRow(database, rule, part, shield));
      if (row) return blaming(`${key} fails on the row ${describeKey(rule.table, row.key)}`);
    }
  }
  return blaming("the policy's own SQL fails on some row");
}

/** Halves the table's pages, and then one page's rows, so that in all it reads the table about twice. */
async function failingRow(
  database: Database,
  { table }: Rule,
  part: SQL,
  shield?: SQL,
): Promise<{ key: string } | undefined> {
  const fails = (among: SQL): Promise<boolean> =>
    database
      .transaction((tx) =>
        tx.rows(
          sql`select count(case when ${all([shield])} then ${part} end) from ${aliased(table)} where ${among}`,
        ),
      )
      .then(
        () => false,
        (error: unknown) => troubleOf(error) === "faulty" || Promise.reject(error),
      );
  async function first(count: number, range: (from: number, to: number) => SQL): Promise<number | undefined> {
    let [from, to] = [0, count];
    if (!(await fails(range(from, to)))) return undefined;
    while (to - from > 1) {
      const middle = (from + to) >> 1;
      [from, to] = (await fails(range(from, middle))) ? [from, middle] : [middle, to];
    }
    return from;
  }

  const { pages } = await database.transaction((tx) => extentOf(tx, table));
  const page = await first(pages, (from, to) => inPages(table, { from, to }));
  if (page === undefined) return undefined;
  const rows = await database.transaction((tx) =>
    tx.rows<
      Address & { key: string }
    >(sql`select ${keyOf(table)} as key, ${addressOf(table.name)} from ${aliased(table)}
      where ${inPages(table, { from: page, to: page + 1 })}`),
  );
  return rows[(await first(rows.length, (from, to) => isAmong(table, rowSetOf(rows.slice(from, to))))) ?? -1];
}
