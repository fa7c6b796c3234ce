import { type SQL, sql } from "drizzle-orm";
import type { Relation } from "../policy/types.ts";
import { cutAtColumns, hasSubquery, namesIn } from "../policy/values/fragment.ts";
import {
  displayName,
  type ForeignKey,
  fullName,
  isUnique,
  isUniqueThroughout,
  overlaps,
  type Side,
  type Table,
} from "../postgres/catalog/catalog.ts";
import { aliased, all, fragment, list, name, qualified } from "../postgres/sql.ts";
import { BindError, type Binder, columnOf, compiles, findColumn, findTable, typeOf } from "./binder.ts";
import { anyKeeps, type Graph, keepsOn, keysFrom, keysInto, projected } from "./family/graph.ts";
import {
  areEqualities,
  columnSide,
  columnsOn,
  customPair,
  filtered,
  isColumn,
  joinText,
  matching,
  mayMatchSeveral,
  pairsOf,
  reversed,
  sideOf,
  specialTest,
  testOf,
} from "./pairs.ts";
import type { Join, Pair } from "./rule.ts";

interface Sparing {
  sparesKept?: boolean;
  sparesRetained?: boolean;
}

/** An action passes over related rows that `tables` keeps, where it says so with `sparesKept`. */
export async function bindJoin(binder: Binder, relation: Relation, sparing: Sparing = {}): Promise<Join> {
  const stops: Join[] = [];
  const fromLast = (): Binder => ({ ...binder, table: stops.at(-1)?.table ?? binder.table });
  for (const stop of relation.through ?? []) stops.push(await bindLink(fromLast(), stop, {}));
  return chained(stops, await bindLink(fromLast(), relation, sparing));
}

async function bindLink(
  binder: Binder,
  relation: Relation,
  { sparesKept, sparesRetained }: Sparing,
): Promise<Join> {
  const own = binder.table;
  const table = await findTable(binder.catalog, relation.table);
  const ways = waysBetween(binder.graph, own, table);
  const stated = relation.join ? await statedPairs(binder, table, relation.join) : onlyWay(own, table, ways);
  const isSame = (a: Pair, b: Pair): boolean =>
    a.theirs === b.theirs && a.ours === b.ours && (!a.custom || a.custom.text === b.custom?.text);
  const way = ways.find((each) => each.pairs.every((pair) => stated.some((other) => isSame(other, pair))));
  const pairs = stated.map((pair) => way?.pairs.find((other) => isSame(pair, other)) ?? pair);
  // A keep rule that reaches too far loses nothing.
  if (!way && (sparesKept || sparesRetained)) requireWholeKey(own, table, pairs);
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

  // Rows of one table that have the same values, such as those of a thread, do not refer to each other.
  const arePeers = overlaps(own, table) && pairs.every(({ theirs, ours }) => theirs === ours);
  const isOwned = way?.isToChild && !way.key.declared;
  const join = joinOf(own, table, pairs, {
    filter: conditions.length > 0 ? all(conditions) : undefined,
    unspared,
    ownFilter: declared && !way?.isToChild ? fragment(declared) : undefined,
    filterNames: [relation.where ?? "", declared ?? ""].flatMap(namesIn),
    key: way?.key,
    isUpward: way?.isToChild === false,
    isShareable:
      !arePeers &&
      !isOwned &&
      (mayMatchSeveral(table, pairs) || !isUniqueThroughout(own, columnsOn("ours", pairs))),
  });
  if (relation.join)
    await compiles(
      binder,
      sql`${aliased(own)}, ${aliased(table, join.alias)}`,
      join.on,
      "the join does not compile",
    );
  return join;
}

export function joinOf(own: Table, table: Table, pairs: Pair[], rest: Partial<Join>): Join {
  const { filter, ownFilter } = rest;
  const alias = table.name === own.name ? "_related" : table.name;
  return {
    filterNames: [],
    isShareable: false,
    ...rest,
    ...{ own, table, alias, pairs },
    from: filter ? filtered(qualified(table), alias, filter) : aliased(table, alias),
    on: all([matching(pairs, alias, own.name), ownFilter && projected(ownFilter, own, own.name)]),
  };
}

/** One join from the table of the first link to that of the `last`. Each table's index on its link still serves. */
function chained(links: Join[], last: Join): Join {
  const [first] = links;
  if (!first) return last;

  const aliasOf = (index: number): string => `_stop_${index}`;
  const end = aliasOf(links.length - 1);
  const meets = ({ own, pairs, ownFilter }: Join, their: string, our: string): SQL =>
    all([matching(pairs, their, our), ownFilter && projected(ownFilter, own, our)]);
  const stopsFrom = (our: string): SQL =>
    sql`from ${list(links.map(({ table, filter }, index) => filtered(qualified(table), aliasOf(index), filter)))}
      where ${all(links.map((link, index) => meets(link, aliasOf(index), index > 0 ? aliasOf(index - 1) : our)))}`;

  function test(their: string, our: string): SQL {
    const byIndex = last.pairs
      .filter((pair) => areEqualities([pair]))
      .map(
        ({ theirs, ours, theirsAs, oursAs }) =>
          sql`${sideOf(their, theirs, theirsAs)} = any(array(select ${sideOf(end, ours, oursAs)} ${stopsFrom(our)}))`,
      );
    const isExact = byIndex.length === 1 && last.pairs.length === 1 && !last.ownFilter;
    return all([
      ...byIndex,
      isExact ? undefined : sql`exists (select ${stopsFrom(our)} and ${meets(last, their, end)})`,
    ]);
  }

  const text = [...links, last].map(({ table, pairs }) => `${fullName(table)} ${joinText(pairs)}`).join(", ");
  const pair = customPair({
    text,
    theirs: columnsOn("theirs", last.pairs),
    ours: columnsOn("ours", first.pairs),
    test,
  });
  const stops = links.map((link, index) => ({
    ...chained(links.slice(0, index), link),
    through: { stops: [], last: link },
    hasRowsBelow: !(links[index + 1] ?? last).isUpward,
  }));
  return joinOf(first.own, last.table, [pair], {
    ...last,
    ownFilter: undefined,
    isShareable: [...links, last].some(({ isShareable }) => isShareable),
    through: { stops, last },
  });
}

// A time is in a key only for the sake of partitioning.
const missingFrom = ({ key, rangeColumns }: Table, ours: string[]): string[] =>
  key.filter((part) => !ours.includes(part) && !rangeColumns.includes(part));

/** With only the last part of a key such as `(tenant_id, id)`, a join would reach the rows of every tenant. */
export function joinsByPartOfKey(parent: Table, child: Table, pairs: Pair[]): boolean {
  const [ours, theirs] = [columnsOn("ours", pairs), columnsOn("theirs", pairs)];
  const missing = missingFrom(parent, ours);
  if (missing.length === 0 || !ours.includes(parent.key.at(-1) ?? "") || isUnique(parent, ours)) return false;
  return missing.every((part) => columnOf(child, part)) || !isUnique(child, theirs);
}

export function requireWholeKey(parent: Table, child: Table, pairs: Pair[]): void {
  if (!joinsByPartOfKey(parent, child, pairs)) return;
  const ours = columnsOn("ours", pairs);
  throw new BindError(
    `this joins by only a part of the key (${parent.key.join(", ")}) of "${displayName(parent)}", so it would reach ` +
      `other owners' rows. Join by all of it, or add a unique index on (${ours.join(", ")}).`,
    joinText([...missingFrom(parent, ours).map((part) => ({ theirs: part, ours: part })), ...pairs]),
  );
}

interface Way {
  key: ForeignKey;
  pairs: Pair[];
  isToChild: boolean;
}

function waysBetween(graph: Graph, own: Table, related: Table): Way[] {
  const shared = (ours: ForeignKey[], theirs: ForeignKey[]): ForeignKey[] =>
    ours.filter((key) => theirs.some(({ name, child }) => name === key.name && child === key.child));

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

async function statedPairs(
  binder: Binder,
  related: Table,
  join: NonNullable<Relation["join"]>,
): Promise<Pair[]> {
  const pairs: Pair[] = [];
  const isByName = !Array.isArray(join);
  for (const written of isByName ? Object.entries(join).map(([theirs, ours]) => ({ theirs, ours })) : join) {
    const [theirs, ours] = [
      await bindSide(binder, related, written.theirs, isByName),
      await bindSide(binder, binder.table, written.ours, isByName),
    ];
    const areColumns = [theirs, ours].every(isColumn);
    const custom = specialTest(theirs, ours) ?? (areColumns ? undefined : testOf(theirs, ours));
    pairs.push(custom ? customPair(custom) : { theirs: theirs.text, ours: ours.text });
  }
  return pairs;
}

async function bindSide(binder: Binder, table: Table, written: string, isName: boolean): Promise<Side> {
  if (isName || columnOf(table, written)) return columnSide(findColumn(table, written));
  if (hasSubquery(written))
    throw new BindError("a side of a join can have no subquery. Name that table in through.");

  const type = (await typeOf(binder, aliased(table), fragment(written))) ?? "text";
  const { pieces, read } = cutAtColumns(
    written,
    table.name,
    table.columns.map((each) => each.name),
  );
  const on = (alias: string): SQL =>
    sql`(\n${sql.join(
      pieces.map((piece) => sql.raw(piece)),
      sql`${name(alias)}.`,
    )}\n)`;
  return { text: written, columns: read, type, on };
}

function onlyWay(own: Table, related: Table, ways: Way[]): Pair[] {
  const options = [...new Set(ways.map(({ pairs }) => joinText(pairs)))];
  if (ways[0] && options.length === 1) return ways[0].pairs;
  const tables = `"${displayName(related)}" and "${displayName(own)}"`;
  throw new BindError(
    options.length === 0
      ? `no foreign key joins ${tables}. Name the tables between them in through, or state the columns: join: { its_column: our_column }`
      : `${tables} can be joined in more than one way. Choose ${options.join(" or ")}`,
  );
}
