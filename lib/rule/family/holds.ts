import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { ForeignKey, JoinTest, Table } from "../../postgres/catalog/catalog.ts";
import { isAt } from "../../postgres/rows.ts";
import { aliased, all, column, fragment, unionAll } from "../../postgres/sql.ts";
import type { Binder } from "../binder.ts";
import { joinOf } from "../join.ts";
import { customPair, matching, pairsOf } from "../pairs.ts";
import type { Join, RowKeep } from "../rule.ts";
import { protections } from "../rule.ts";
import type { TableKeep } from "./graph.ts";
import { keysInto, projected } from "./graph.ts";

/*
 * `family: true`. A row is held while a chain of links leads from it up to a kept row. The chain is walked from the row
 * upwards, since a row has few ancestors, and a kept row may have millions of descendants.
 */

interface Edge {
  key: ForeignKey;
  parent: Table;
  child: Table;
}

/** A keep rule for each table that refers to the binder's, at any depth. */
export async function holdsBelow(
  { catalog, graph, table: home }: Binder,
  kept: RowKeep,
): Promise<TableKeep[]> {
  const edges: Edge[] = [];
  const tables = new Set([home]);
  for (const parent of tables) {
    const keys = keysInto(graph, parent);
    for (const [index, child] of (await catalog.tables(keys.map((key) => key.child))).entries()) {
      edges.push(...keys.slice(index, index + 1).map((key) => ({ key, parent, child })));
      tables.add(child);
    }
  }
  return [...new Set(edges.map(({ child }) => child))].map((table) => ({
    table,
    rule: holdOn(table, edges, home, kept),
  }));
}

function holdOn(table: Table, edges: Edge[], home: Table, kept: RowKeep): RowKeep {
  const own = edges.filter(({ child }) => child === table);
  const ancestors = new Set(own.map(({ parent }) => parent));
  for (const each of ancestors)
    for (const { parent, child } of edges) if (child === each) ancestors.add(parent);
  const further = edges.filter(({ child }) => ancestors.has(child));

  const refers = ({ key, child }: Edge, alias: string): SQL =>
    all([
      matching(pairsOf(key), alias, "_parent"),
      key.declared?.where ? projected(fragment(key.declared.where), child, alias) : undefined,
    ]);

  /** A query for the `(_oid, _tid)` of all that the row refers to. It starts from the row's values, so it fits a copy too. */
  function above(alias: string): SQL {
    const parents = unionAll(
      own.map(
        (edge) =>
          sql`select _parent.tableoid as _oid, _parent.ctid as _tid from ${aliased(edge.parent, "_parent")} where ${refers(edge, alias)}`,
      ),
    );
    const steps = further.map(
      (
        edge,
      ) => sql`select _parent.tableoid, _parent.ctid from ${aliased(edge.child, "_child")}, ${aliased(edge.parent, "_parent")}
        where ${isAt("_child", "_chain")} and ${refers(edge, "_child")}`,
    );
    if (steps.length === 0) return parents;
    return sql`with recursive _chain as ((${parents}) union select _next.* from _chain, lateral (${unionAll(steps)}) as _next) table _chain`;
  }

  const isAbove = (their: string, our: string): SQL =>
    sql`${column(their, "ctid")} = any(array(select _tid from (${above(our)}) as _chained))
      and ((${column(their, "tableoid")}, ${column(their, "ctid")}) in (${above(our)})) is true`;
  const joinBy = (other: Table, test: JoinTest["test"], rest: Partial<Join>): Join =>
    joinOf(
      table,
      other,
      [customPair({ text: "family", theirs: [], ours: own.flatMap(({ key }) => key.childColumns), test })],
      {
        ...rest,
        isUpward: true,
      },
    );

  // A row on the way can pass to a kept parent, and a row that protects the kept one can arrive.
  const protecting = protections([kept]);
  const key = [...own, ...further].find((edge) => !edge.key.enforced)?.key ?? own[0]?.key;
  const joins = [
    ...[...ancestors].map((each) =>
      joinBy(each, isAbove, { key, hasRowsBelow: each === home && protecting.length > 0 }),
    ),
    ...protecting.map((join) =>
      joinBy(
        join.table,
        (their, our) =>
          sql`exists (select from ${aliased(home, "_kept")} where ${isAbove("_kept", our)} and ${matching(join.pairs, their, "_kept")})`,
        { key: join.key, hasRowsBelow: join.hasRowsBelow },
      ),
    ),
  ];
  const condition = sql`exists (select from (${above(table.name)}) as _held
    join ${aliased(home)} on ${isAt(home.name, "_held")} where ${kept.condition})`;
  return { kind: "related", condition, joins };
}
