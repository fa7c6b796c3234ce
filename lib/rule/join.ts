import { type SQL, sql } from "drizzle-orm";
import { flowScalar } from "../policy/scalar.ts";
import type { Relation } from "../policy/types.ts";
import { namesIn } from "../policy/values/fragment.ts";
import { displayName, type ForeignKey, isUnique, overlaps, type Table } from "../postgres/catalog/catalog.ts";
import { aliased, all, cast, column, fragment, name, qualified } from "../postgres/sql.ts";
import { BindError, type Binder, columnOf, compiles, findColumn, findTable } from "./binder.ts";
import { anyKeeps, type Graph, keepsOn, keysFrom, keysInto, projected } from "./family/graph.ts";
import type { Join, Pair } from "./rule.ts";

/** `theirs` are the child's columns. */
export const pairsOf = ({ childColumns, parentColumns, temporal, declared }: ForeignKey): Pair[] =>
  childColumns.map((theirs, index) => ({
    theirs,
    ours: parentColumns[index] ?? theirs,
    oursAs: declared?.casts[index],
    isPeriod: temporal && index === childColumns.length - 1,
  }));

export const sideOf = (alias: string, name: string, type?: string): SQL =>
  type ? cast(column(alias, name), type) : column(alias, name);

export const matching = (pairs: Pair[], their: string, our: string): SQL =>
  all(
    pairs.map(
      ({ theirs, ours, theirsAs, oursAs, isPeriod }) =>
        sql`${sideOf(their, theirs, theirsAs)} ${sql.raw(isPeriod ? "&&" : "=")} ${sideOf(our, ours, oursAs)}`,
    ),
  );

/** `rows` is a table. The planner sees through this, so an index that the filter can use still serves. */
export const filtered = (rows: SQL, alias: string, filter?: SQL): SQL =>
  sql`${filter ? sql`(select tableoid, ctid, * from ${rows} where ${filter})` : rows} as ${name(alias)}`;

/** An action passes over related rows that `tables` keeps, where it says so with `sparesKept`. */
export async function bindJoin(
  binder: Binder,
  relation: Relation,
  { sparesKept = false, sparesRetained = false } = {},
): Promise<Join> {
  const own = binder.table;
  const table = await findTable(binder.catalog, relation.table);
  const ways = waysBetween(binder.graph, own, table);
  const stated = relation.join ? statedPairs(own, table, relation.join) : onlyWay(own, table, ways);
  const isSame = (a: Pair, b: Pair): boolean => a.theirs === b.theirs && a.ours === b.ours;
  const way = ways.find((each) => each.pairs.every((pair) => stated.some((other) => isSame(pair, other))));
  const pairs = stated.map((pair) => way?.pairs.find((other) => isSame(pair, other)) ?? pair);
  // A keep rule that reaches too far loses nothing.
  if (!way && (sparesKept || sparesRetained)) requireWholeKey(own, table, pairs);
  const alias = table.name === own.name ? "_related" : table.name;

  if (relation.where) await compiles(binder, aliased(table), fragment(relation.where));
  // Several `belongsTo` on the same columns, such as one for each subclass, are one way.
  const wheres = ways.filter(({ key }) => key.name === way?.key.name).map(({ key }) => key.declared?.where);
  const declared =
    way && !wheres.includes(undefined) ? wheres.map((where) => `(\n${where}\n)`).join(" or ") : undefined;
  const { keeps, retained } = binder.graph;
  const kept = keepsOn([...(sparesKept ? keeps : []), ...(sparesRetained ? retained : [])], table);
  const conditions = [relation.where, way?.isToChild && declared].flatMap((text) =>
    text ? [fragment(text)] : [],
  );
  const unspared = all(conditions);
  if (kept.length > 0) conditions.push(sql`not ${anyKeeps(kept)}`);
  const filter = conditions.length > 0 ? all(conditions) : undefined;
  const ownFilter = declared && !way?.isToChild ? fragment(declared) : undefined;
  const on = all([matching(pairs, alias, own.name), ownFilter && projected(ownFilter, own, own.name)]);
  if (relation.join) {
    await compiles(binder, sql`${aliased(own)}, ${aliased(table, alias)}`, on, "the join does not compile");
  }
  const from = filter ? filtered(qualified(table), alias, filter) : aliased(table, alias);
  const filterNames = [relation.where ?? "", declared ?? ""].flatMap(namesIn);
  // Rows of one table that have the same values, such as those of a thread, do not refer to each other.
  const arePeers = overlaps(own, table) && pairs.every(({ theirs, ours }) => theirs === ours);
  const isOwned = way?.isToChild && !way.key.declared;
  const isShareable =
    !arePeers &&
    !isOwned &&
    !isUnique(
      own,
      pairs.map(({ ours }) => ours),
    );
  return {
    own,
    table,
    alias,
    pairs,
    filter,
    unspared,
    ownFilter,
    filterNames,
    from,
    on,
    key: way?.key,
    isShareable,
  };
}

/** With only the last part of a key such as `(tenant_id, id)`, a join would reach the rows of every tenant. */
export function requireWholeKey(parent: Table, child: Table, pairs: Pair[]): void {
  const [ours, theirs] = [pairs.map((pair) => pair.ours), pairs.map((pair) => pair.theirs)];
  // A time is in a key only for the sake of partitioning.
  const missing = parent.key.filter((part) => !ours.includes(part) && !parent.rangeColumns.includes(part));
  if (missing.length === 0 || !ours.includes(parent.key.at(-1) ?? "") || isUnique(parent, ours)) return;
  if (!missing.every((part) => columnOf(child, part)) && isUnique(child, theirs)) return;
  const whole = [...missing.map((part) => ({ theirs: part, ours: part })), ...pairs];
  throw new BindError(
    `this joins by only a part of the key (${parent.key.join(", ")}) of "${displayName(parent)}", so it would reach ` +
      `other owners' rows. Join by all of it, or add a unique index on (${ours.join(", ")}).`,
    joinText(whole),
  );
}

export const joinText = (pairs: Pair[]): string =>
  `join: { ${pairs.map(({ theirs, ours }) => `${flowScalar(theirs)}: ${flowScalar(ours)}`).join(", ")} }`;

interface Way {
  key: ForeignKey;
  pairs: Pair[];
  isToChild: boolean;
}

function waysBetween(graph: Graph, own: Table, related: Table): Way[] {
  const shared = (ours: ForeignKey[], theirs: ForeignKey[]): ForeignKey[] =>
    ours.filter((key) => theirs.some(({ name, child }) => name === key.name && child === key.child));
  const reversed = ({ theirs, ours, oursAs, isPeriod }: Pair): Pair => ({
    theirs: ours,
    ours: theirs,
    theirsAs: oursAs,
    isPeriod,
  });
  return [
    ...shared(keysInto(graph, own), keysFrom(graph, related)).map((key) => ({
      key,
      pairs: pairsOf(key),
      isToChild: true,
    })),
    ...shared(keysFrom(graph, own), keysInto(graph, related)).map((key) => ({
      key,
      pairs: pairsOf(key).map(reversed),
      isToChild: false,
    })),
  ];
}

function statedPairs(own: Table, related: Table, join: Record<string, string>): Pair[] {
  return Object.entries(join).map(([theirs, ours]) => ({
    theirs: findColumn(related, theirs).name,
    ours: findColumn(own, ours).name,
  }));
}

function onlyWay(own: Table, related: Table, ways: Way[]): Pair[] {
  const options = [...new Set(ways.map(({ pairs }) => joinText(pairs)))];
  if (ways[0] && options.length === 1) return ways[0].pairs;
  const tables = `"${displayName(related)}" and "${displayName(own)}"`;
  throw new BindError(
    options.length === 0
      ? `no foreign key joins ${tables}. State the columns: join: { its_column: our_column }`
      : `${tables} can be joined in more than one way. Choose ${options.join(" or ")}`,
  );
}
