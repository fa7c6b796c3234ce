import { type SQL, sql } from "drizzle-orm";
import { traitsOf } from "../../policy/action.ts";
import { columnsNamed, displayName, type Table } from "../../postgres/catalog/catalog.ts";
import { aliased, all, cast, column, integer, list, texts } from "../../postgres/sql.ts";
import { BindError, type Binder } from "../binder.ts";
import { bindJoin, matching } from "../join.ts";
import type { Join, Pair } from "../rule.ts";

/** The row has one of these keys. Unlike `hasKeyIn`, it reads nothing but the key's columns, so it fits a copy too. */
export function isAsked(table: Table, keys: string[]): SQL {
  const columns = columnsNamed(table, table.key);
  const parts = columns.map(({ type }, index) => cast(sql`(_key::json ->> ${integer(index)})`, type));
  return sql`(${list(columns.map(({ name }) => column(table.name, name)))})
    in (select ${list(parts)} from unnest(${texts(keys)}) as _keys (_key))`;
}

/** The row of `table` joins one of the rows that a query gives. */
export const hangsOn = (table: Table, pairs: Pair[], parents: SQL): SQL =>
  sql`exists (select from (${parents}) as _parents where ${matching(pairs, table.name, "_parents")})`;

/** The row is related to one of the people, whose own rows are still in their table. */
export function isRelatedTo({ own, table, pairs, filter, ownFilter }: Join, people: SQL): SQL {
  const parents = sql`select * from ${aliased(own)} where ${all([people, ownFilter])}`;
  return all([hangsOn(table, pairs, parents), filter]);
}

/** The condition for the people with these keys. It also tells the graph which of their rows must stay. */
export async function bindPeople(binder: Binder, keys: string[]): Promise<SQL> {
  const { table, policy, graph, part } = binder;
  if (table.key.length === 0)
    throw new BindError(`a request names a row by its key, so "${displayName(table)}" needs a primary key.`);
  const people = isAsked(table, keys);
  for (const [index, action] of policy.actions.entries()) {
    const [traits, { related }] = [traitsOf(action), action];
    if (traits.role !== "retain" || !related) continue;
    await part(["actions", index], async () => {
      const join = await bindJoin(binder, related);
      const rule = { kind: "where", condition: sql`(${isRelatedTo(join, people)})` } as const;
      graph.retained.push({ table: join.table, rule, words: traits.reason, source: { join, index } });
    });
  }
  return people;
}

/** The policy's `retain` actions. */
export const retainsOf = ({ graph }: Pick<Binder, "graph">): { join: Join; index: number; words: string }[] =>
  graph.retained.flatMap(({ source, words }) => (source ? [{ ...source, words }] : []));
