import { sql } from "drizzle-orm";
import { groupBy } from "../../core/lists.ts";
import type { Column } from "../../postgres/catalog/catalog.ts";
import {
  type Catalog,
  columnsNamed,
  type ForeignKey,
  kindOfType,
  overlaps,
  type Table,
} from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { texts } from "../../postgres/sql.ts";
import { columnOf } from "../binder.ts";
import { pairsOf } from "../pairs.ts";
import type { Pair } from "../rule.ts";
import { type Graph, keysFrom, keysInto } from "./graph.ts";

/** Columns by which the rows of `table` may name a person. */
export interface Reference {
  table: Table;
  /** `theirs` are its columns, and `ours` those of the person's table. */
  pairs: Pair[];
  /** Absent from a lookalike, which has only its name to go by. */
  key?: ForeignKey;
  /** Of a lookalike that has a key of its own, to a row that in turn names the person. */
  behind?: ForeignKey;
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
export function idNamesOf({ name }: Pick<Table, "name">): string[] {
  const own = fold(name);
  const swap = (from: string, to: string): string[] =>
    own.endsWith(from) ? [own.slice(0, own.length - from.length) + to] : [];
  const stems = [own, ...ENDINGS.flatMap(([one, many]) => [...swap(one, many), ...swap(many, one)])];
  return stems.filter(Boolean).map((stem) => `${stem}id`);
}

/** `user` for `users`, folded. */
export function singularOf({ name }: Table): string {
  const own = fold(name);
  const [one = "", many = ""] =
    ENDINGS.findLast(
      ([, plural]) => own.endsWith(plural) && (plural !== "es" || /(ss|x|ch|sh|us)es$/.test(own)),
    ) ?? [];
  return own.slice(0, own.length - many.length) + one;
}

/** Among tables that share a prefix, a link leaves it out: `billing_lines.invoice_id` leads to `billing_invoices`. */
function shortIdNamesOf(people: Table, table?: Table): string[] {
  if (table && overlaps(table, people)) return [];
  const words = snakeCase(people.name).split("_");
  return words.flatMap((_, count) =>
    count > 0 && (!table || snakeCase(table.name).startsWith(`${words.slice(0, count).join("_")}_`))
      ? idNamesOf({ name: words.slice(count).join("_") })
      : [],
  );
}

export const isNamedAfter = (people: Table, { table, pairs }: Reference): boolean =>
  pairs.some(({ theirs }) => [...idNamesOf(people), ...shortIdNamesOf(people, table)].includes(fold(theirs)));

/** Every foreign key and `belongsTo` into the table, and every lookalike, in the order of their tables' names.
 * `identifiers` is given for the person's own table in an erasure, where more names are suspect. */
export async function referencesTo(
  tx: Transaction,
  catalog: Catalog,
  graph: Graph,
  people: Table,
  identifiers?: string[],
): Promise<Reference[]> {
  const links: Reference[] = [];
  for (const key of keysInto(graph, people))
    links.push({ key, table: await catalog.table(key.child), pairs: pairsOf(key) });
  const all = [...links, ...(await lookalikes(tx, catalog, graph, people, links, identifiers))];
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
  identifiers?: string[],
): Promise<Reference[]> {
  const patternsFor = patternsOf(catalog, people, links, identifiers);
  const suspects = groupBy(
    [...(await applicationColumns(tx, catalog))].flatMap(([name, alike]) =>
      patternsFor(name).length > 0 ? alike : [],
    ),
    ({ oid }) => oid,
  );
  const found: Reference[] = [];

  for (const table of await catalog.tables([...suspects.keys()])) {
    const isOwn = overlaps(table, people);
    const ownNames = isOwn
      ? [...people.key, ...links.flatMap(({ pairs }) => pairs.map(({ ours }) => ours))]
      : [];
    for (const suspect of table.columns.filter(({ name }) =>
      suspects.get(table.oid)?.some((each) => each.name === name),
    )) {
      const { name } = suspect;
      const pairs = patternsFor(name, suspect, table)
        .map((pattern) => pairsIn(table, pattern, name))
        .find((each) => each !== undefined);
      if (!pairs || (isOwn && pairs.at(-1)?.ours === name)) continue;

      const keys = keysFrom(graph, table).filter(({ childColumns }) => childColumns.includes(name));
      const leadsOn = (key: ForeignKey): boolean =>
        links.some(
          (link) =>
            link.table.oid === key.parent &&
            !overlaps(link.table, people) &&
            link.pairs.at(-1)?.theirs === key.parentColumns[key.childColumns.indexOf(name)],
        );
      const behind =
        identifiers &&
        !keys.some((key) => links.some((link) => link.key?.name === key.name && link.key.child === key.child))
          ? keys.find(leadsOn)
          : undefined;
      const homes =
        (keys.length > 0 && !behind) || ownNames.includes(name)
          ? await leftOut(catalog, links, table, name)
          : [table];
      found.push(...homes.map((home) => ({ table: home, pairs, behind })));
    }
  }
  return found;
}

/** `created_by`, `last_editor_id` and the like name a person by what they did. */
const ROLE =
  /(^|_)((owner|author|actor|creator|editor|updat[eo]r|friend|voter|subscriber|modifier|deleter|sender|recipient|receiver|assignee|assigner|reporter|reviewer|approver|requester|inviter|invitee|uploader|follower|moderator|manager|admin)_ids?|[a-z]+ed_(by|to)(_ids?)?)$/;
const CONTACT = /(^|_)(e_?mail(_address)?|phone(_number)?|mobile|user_?name|login|handle)$/;

/** `createdAt` and `Created At` as `created_at`. */
export const snakeCase = (name: string): string =>
  name.replace(/(?<=[a-z\d])(?=[A-Z])|\s+/g, "_").toLowerCase();

export const isContact = (name: string): boolean => CONTACT.test(snakeCase(name));

/** The unique columns that are named like an email, a phone or a username. An index on an expression may be on any of them. */
export const contactsOf = ({ columns, indexes }: Table): string[] =>
  columns
    .map(({ name }) => name)
    .filter(
      (name) =>
        isContact(name) &&
        indexes.some(
          (index) => index.unique && (index.columns.includes(name) || index.columns.includes(null)),
        ),
    );

/** For a column's name: the ways in which it could join the table, the fullest first. A role counts only with the key's type. */
function patternsOf(
  catalog: Catalog,
  people: Table,
  links: Reference[],
  identifiers?: string[],
): (name: string, column?: Column, table?: Table) => Pair[][] {
  // Of a key such as (tenant_id, id), a link has the other parts under their own names, if it has them at all.
  const parts = people.key.filter((part) => people.key.length === 1 || !people.rangeColumns.includes(part));
  const [last] = columnsNamed(people, [parts.includes("id") ? "id" : (parts.at(-1) ?? "")]);
  const others = parts
    .filter((part) => part !== last?.name)
    .map((part) => ({ theirs: fold(part), ours: part }));

  // A profile that shares its user's `id` does not make every `id` suspect.
  const linked = groupBy(
    links
      .map(({ pairs }) => pairs.map(({ theirs, ours }) => ({ theirs: fold(theirs), ours })))
      .filter((pairs) => pairs.at(-1)?.theirs !== "id"),
    (pairs) => pairs.at(-1)?.theirs ?? "",
  );
  const endings = idNamesOf(people).flatMap((each) => [each, `${each}s`]);
  const isOwnKey =
    last &&
    fold(last.name) !== "id" &&
    !people.references.some(({ childColumns }) => childColumns.includes(last.name));
  const keyNames = isOwnKey ? [fold(last.name), `${fold(last.name)}s`] : [];
  const contacts = identifiers
    ? [...identifiers.flatMap((each) => columnOf(people, each)?.name ?? []), ...contactsOf(people)]
    : [];

  // Where there is a table `photos`, `photo_id` means that, and not `deleted_photos`.
  const shortNames = shortIdNamesOf(people).filter((each) => !idNamesIn(catalog).has(each));

  return (name, column, table) => {
    const [folded, words] = [fold(name), snakeCase(name).split("_")];
    const hasKeyType =
      !column ||
      !last ||
      kindOfType(column)
        .replace(/^_int[248]$/, "integer")
        .replace(/^_/, "") === kindOfType(last);
    const isByName =
      words.some((_, index) => endings.includes(fold(words.slice(index).join("")))) ||
      keyNames.includes(folded) ||
      (shortNames.includes(folded) && hasKeyType && shortIdNamesOf(people, table).includes(folded)) ||
      (identifiers !== undefined && ROLE.test(words.join("_")) && hasKeyType);
    const own = { theirs: folded, ours: last?.name ?? "" };
    return [
      ...(linked.get(folded) ?? []),
      ...(last && isByName ? [[...others, own], [own]] : []),
      ...contacts
        .filter((each) => [fold(each), `${fold(each)}s`].includes(folded))
        .map((ours) => [{ theirs: folded, ours }]),
    ];
  };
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

const idNamesRead = new WeakMap<Catalog["names"], Set<string>>();

/** Those of every table. */
function idNamesIn({ names }: Catalog): Set<string> {
  const known = idNamesRead.get(names) ?? new Set(names.flatMap(idNamesOf));
  idNamesRead.set(names, known);
  return known;
}

type ColumnsByName = Map<string, { oid: string; name: string }[]>;

const columnsRead = new WeakMap<Catalog["names"], ColumnsByName>();

/** Not an extension's, nor ours. An inherited column counts once, with its parent. */
async function applicationColumns(tx: Transaction, { names }: Catalog): Promise<ColumnsByName> {
  const known = columnsRead.get(names);
  if (known) return known;
  const columns = await tx.rows<{ oid: string; name: string }>(sql`
    select c.oid::text, attname as name
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
    join pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped and attinhcount = 0
    where c.relkind in ('r', 'p') and c.relpersistence <> 't' and n.nspname <> all(${texts(["pg_catalog", "information_schema", "retention"])})
      and not exists (select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'e')
    order by c.oid, attnum`);
  const byName = groupBy(columns, ({ name }) => name);
  columnsRead.set(names, byName);
  return byName;
}

export const isUnrelated = ({ unrelated, derived }: Graph, { table, pairs }: Reference): boolean =>
  derived.some((each) => overlaps(each, table)) ||
  unrelated.some((each) => overlaps(each.table, table) && each.column === pairs.at(-1)?.theirs);
