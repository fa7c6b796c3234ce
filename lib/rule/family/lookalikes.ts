import { sql } from "drizzle-orm";
import { groupBy } from "../../core/lists.ts";
import { type Catalog, type ForeignKey, overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { texts } from "../../postgres/sql.ts";
import { pairsOf } from "../join.ts";
import type { Pair } from "../rule.ts";
import { type Graph, keysFrom, keysInto } from "./graph.ts";

/** Columns by which the rows of `table` may name a person. */
export interface Reference {
  table: Table;
  /** `theirs` are its columns, and `ours` those of the person's table. */
  pairs: Pair[];
  /** Absent from a lookalike, which has only its name to go by. */
  key?: ForeignKey;
}

/** `createdBy`, `created_by` and `Created By` are one name. */
const fold = (name: string): string => name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");

const ENDINGS: [singular: string, plural: string][] = [
  ["", "s"],
  ["", "es"],
  ["y", "ies"],
  ["person", "people"],
  ["child", "children"],
  ["man", "men"],
];

/** `user_id` and `users_id`, folded, for a table of either name. */
export function idNamesOf({ name }: Table): string[] {
  const own = fold(name);
  const swap = (from: string, to: string): string[] =>
    own.endsWith(from) ? [own.slice(0, own.length - from.length) + to] : [];
  const stems = [own, ...ENDINGS.flatMap(([one, many]) => [...swap(one, many), ...swap(many, one)])];
  return stems.filter(Boolean).map((stem) => `${stem}id`);
}

export const isNamedAfter = (people: Table, { pairs }: Reference): boolean =>
  pairs.some(({ theirs }) => idNamesOf(people).includes(fold(theirs)));

/** Every foreign key and `belongsTo` into the table, and every lookalike, in the order of their tables' names. */
export async function referencesTo(
  tx: Transaction,
  catalog: Catalog,
  graph: Graph,
  people: Table,
): Promise<Reference[]> {
  const links: Reference[] = [];
  for (const key of keysInto(graph, people))
    links.push({ key, table: await catalog.table(key.child), pairs: pairsOf(key) });
  const all = [...links, ...(await lookalikes(tx, catalog, graph, people, links))];
  const nameOf = ({ table, pairs }: Reference): string =>
    [table.schema, table.name, ...pairs.map(({ theirs }) => theirs)].join("\0");
  return all.sort((a, b) => Number(nameOf(a) > nameOf(b)) - Number(nameOf(a) < nameOf(b)));
}

async function lookalikes(
  tx: Transaction,
  catalog: Catalog,
  graph: Graph,
  people: Table,
  links: Reference[],
): Promise<Reference[]> {
  // Of a key such as (tenant_id, id), a link has the other parts under their own names, if it has them at all.
  const parts = people.key.filter((part) => people.key.length === 1 || !people.rangeColumns.includes(part));
  const last = parts.includes("id") ? "id" : parts.at(-1);
  const others = parts.filter((part) => part !== last).map((part) => ({ theirs: part, ours: part }));
  const byName = (last ? idNamesOf(people) : []).flatMap((theirs) => {
    const own = { theirs, ours: last ?? "" };
    return [[...others, own], [own]];
  });
  // A profile that shares its user's `id` does not make every `id` suspect.
  const patterns = [...links.map(({ pairs }) => pairs), ...byName]
    .map((pairs) => pairs.map(({ theirs, ours }) => ({ theirs: fold(theirs), ours })))
    .filter((pairs) => pairs.at(-1)?.theirs !== "id");
  const wanted = new Set(patterns.flat().map(({ theirs }) => theirs));

  const found: Reference[] = [];
  const columns = (await applicationColumns(tx)).filter(({ name }) => wanted.has(fold(name)));
  for (const [oid, suspects] of groupBy(columns, (each) => each.oid)) {
    const table = await catalog.table(oid);
    const explained = new Set([
      ...keysFrom(graph, table).flatMap(({ childColumns }) => childColumns),
      ...(overlaps(table, people)
        ? [...people.key, ...links.flatMap(({ pairs }) => pairs.map(({ ours }) => ours))]
        : []),
    ]);
    for (const { name } of suspects) {
      const pairs = patterns
        .filter((pattern) => pattern.at(-1)?.theirs === fold(name))
        .map((pattern) => pairsIn(table, pattern, name))
        .find((each) => each !== undefined);
      if (!pairs) continue;
      const homes = explained.has(name) ? await leftOut(catalog, links, table, name) : [table];
      found.push(...homes.map((home) => ({ table: home, pairs })));
    }
  }
  return found;
}

/** A foreign key covers no inheritance child, and one partition's covers no other. These members have the column and no link. */
async function leftOut(catalog: Catalog, links: Reference[], table: Table, column: string): Promise<Table[]> {
  const covered = links
    .filter((link) => overlaps(link.table, table) && link.pairs.some(({ theirs }) => theirs === column))
    .flatMap(({ table: { oid, partitioned, descendants }, key }) =>
      partitioned || key?.declared ? [oid, ...descendants] : [oid],
    );
  if (covered.length === 0) return [];
  const others = [table.oid, ...table.descendants].filter((oid) => !covered.includes(oid));
  return (await catalog.tables(others)).filter(({ partitioned }) => !partitioned);
}

/** Of a link of several columns, such as a tenant and a user, the last is the suspect and the others must be there too. */
function pairsIn(table: Table, pattern: Pair[], suspect: string): Pair[] | undefined {
  const pairs = pattern.flatMap(({ theirs, ours }, index) => {
    const match = table.columns.find(({ name }) =>
      index === pattern.length - 1 ? name === suspect : fold(name) === theirs,
    );
    return match ? [{ theirs: match.name, ours }] : [];
  });
  return pairs.length === pattern.length ? pairs : undefined;
}

/** Not an extension's, nor ours. An inherited column counts once, with its parent. */
function applicationColumns(tx: Transaction): Promise<{ oid: string; name: string }[]> {
  return tx.rows(sql`
    select c.oid::text, attname as name
    from pg_class c
    join pg_namespace n on n.oid = c.relnamespace
    join pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped and attinhcount = 0
    where c.relkind in ('r', 'p') and c.relpersistence <> 't'
      and n.nspname <> all(${texts(["pg_catalog", "information_schema", "retention"])})
      and not exists (select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'e')
    order by c.oid, attnum`);
}
