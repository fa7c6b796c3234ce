import { type SQL, sql } from "drizzle-orm";
import { RetentionError } from "../core/errors.ts";
import { halves } from "../core/lists.ts";
import type { Lookup, Setting } from "../policy/types.ts";
import { isLookup } from "../policy/values/setting.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import { autocommit } from "../postgres/client/database.ts";
import { DatabaseError } from "../postgres/client/errors.ts";
import { asTexts, type GroupValues } from "../postgres/rows.ts";
import { cast, fragment, list, name, texts } from "../postgres/sql.ts";
import type { Rule } from "./rule.ts";

/** A query's one value as text, for each query asked. */
export type Answers = ReadonlyMap<string, string | null>;

export type Reader<T> = (lookup: Lookup<T>, text: string | null) => T;

export const queriesOf = (settings: (Setting<unknown> | undefined)[]): string[] =>
  settings.flatMap((setting) => (isLookup(setting) ? [setting.query] : []));

export function settle<T>(key: string, setting: Setting<T>, read: Reader<T>, answers: Answers): T {
  if (!isLookup(setting)) return setting;
  try {
    return read(setting, answers.get(setting.query) ?? null);
  } catch (error) {
    if (!(error instanceof RetentionError)) throw error;
    throw new RetentionError("permanent", `${key}: ${error.message}`, error.code);
  }
}

/** Groups under the table's name, which is all that a lookup may see of it. */
export function groupsAsTable(
  { table, groupBy }: Pick<Rule, "table" | "groupBy">,
  groups: GroupValues[],
): SQL {
  const columns = groupBy.map(
    (each, index) =>
      sql`${cast(sql`(_values::json ->> ${sql.raw(`${index}`)})`, each.type)} as ${name(each.name)}`,
  );
  return sql`(select ${list([sql`_n as _place_in_list`, ...columns])}
    from unnest(${texts(groups.map((values) => JSON.stringify(values)))}) with ordinality as _groups (_values, _n)
  ) as ${name(table.name)}`;
}

/** With `inScope`, a group for which it is not true has no answers. */
async function ask(
  tx: Transaction,
  queries: string[],
  from: SQL,
  inScope = sql`true`,
): Promise<(Answers | undefined)[]> {
  const rows = await tx.rows<{ answers: (string | null)[] | null }>(
    sql`select case when ${inScope} then ${asTexts(queries.map(fragment))} end as answers
      from ${from} order by _place_in_list`,
  );
  return rows.map(({ answers }) =>
    answers ? new Map(queries.map((query, index) => [query, answers[index] ?? null])) : undefined,
  );
}

const lookupFailed = (error: DatabaseError): RetentionError =>
  new RetentionError("permanent", `a lookup failed: ${error.message}`, error.code);

/** For `pace` and `guard`, which belong to no group. */
export async function askOnce(database: Database, queries: string[]): Promise<Answers> {
  if (queries.length === 0) return new Map();
  try {
    const [answers] = await autocommit(database, (tx) =>
      ask(tx, queries, sql`(select 1 as _place_in_list) as _once`),
    );
    return answers ?? new Map();
  } catch (error) {
    throw error instanceof DatabaseError && error.trouble === "faulty" ? lookupFailed(error) : error;
  }
}

/** Each group's answers, or its own error: a query that fails for one group stops no other. One out of scope has neither. */
export async function askGroups(
  database: Database,
  rule: Rule,
  queries: string[],
  groups: GroupValues[],
): Promise<(Answers | RetentionError | undefined)[]> {
  if (queries.length === 0 && !rule.inScope) return groups.map(() => new Map());
  try {
    return await autocommit(database, (tx) => ask(tx, queries, groupsAsTable(rule, groups), rule.inScope));
  } catch (error) {
    if (!(error instanceof DatabaseError) || error.trouble !== "faulty") throw error;
    if (groups.length === 1) return [lookupFailed(error)];
    const answers: (Answers | RetentionError | undefined)[] = [];
    for (const half of halves(groups)) answers.push(...(await askGroups(database, rule, queries, half)));
    return answers;
  }
}
