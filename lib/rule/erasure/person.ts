import { type SQL, sql } from "drizzle-orm";
import { traitsOf } from "../../policy/action.ts";
import { columnsNamed, displayName, overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import { aliased, all, cast, column, fragment, integer, list, texts } from "../../postgres/sql.ts";
import { BindError, type Binder, oidNamed } from "../binder.ts";
import type { Below, Graph } from "../family/graph.ts";
import { keysInto } from "../family/graph.ts";
import { bindJoin } from "../join.ts";
import { matching, pairsOf } from "../pairs.ts";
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
      const source = { join, index, below: await hangingOn(binder, join.table) };
      const [own, ...others] = retainedWith(source, traits.reason, isRelatedTo(join, people));
      if (own) graph.retained.push({ ...own, source }, ...others);
    });
  }
  return people;
}

/** The policy's `retain` actions. */
export const retainsOf = ({ graph }: Pick<Binder, "graph">): (Retain & { words: string })[] =>
  graph.retained.flatMap(({ source, words }) => (source ? [{ ...source, words }] : []));

type Retain = NonNullable<Graph["retained"][number]["source"]>;

/** The rows that meet the condition, and then those that hang on them. */
export const retainedWith = ({ join, below }: Retain, words: string, condition: SQL): Graph["retained"] =>
  [{ table: join.table, when: (own: SQL) => own }, ...below].map(({ table, when }) => ({
    table,
    words,
    rule: { kind: "where", condition: sql`(${when(condition)})` },
  }));

/** The tables below a retained one, but for those that an action names. A key that sets null makes no row a part of another. */
async function hangingOn({ catalog, graph, policy, table: people }: Binder, top: Table): Promise<Below[]> {
  const named = policy.actions.flatMap((action) => [
    action.related?.table,
    ...((action as { with?: string[] }).with ?? []),
  ]);
  const isNamed = (table: Table): boolean =>
    overlaps(table, people) || named.some((each) => oidNamed(catalog, each ?? "") === table.oid);
  const found: Below[] = [];
  const ways = new Map<Table, Below["when"]>([[top, (own) => own]]);

  for (const [parent, above] of ways) {
    for (const key of keysInto(graph, parent).filter(({ onDelete }) => !onDelete.startsWith("set"))) {
      const table = await catalog.table(key.child);
      if (isNamed(table) || table === parent) continue;
      const declared = key.declared?.where ? fragment(key.declared.where) : undefined;
      const when = (own: SQL): SQL =>
        all([
          hangsOn(table, pairsOf(key), sql`select * from ${aliased(parent)} where ${above(own)}`),
          declared,
        ]);
      found.push({ table, when });
      if (!ways.has(table)) ways.set(table, when);
    }
  }
  return found;
}
