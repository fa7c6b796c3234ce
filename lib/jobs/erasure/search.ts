import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { PolicyError, refused } from "../../core/errors.ts";
import { addUp } from "../../core/lists.ts";
import type { SearchReport } from "../../core/results.ts";
import { namesIn } from "../../policy/values/fragment.ts";
import { isDecimal } from "../../policy/values/quantity.ts";
import { overlaps, overlapsOid, type Table } from "../../postgres/catalog/catalog.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { parseKey } from "../../postgres/keys.ts";
import { rowSetByKey } from "../../postgres/rows.ts";
import type { Needles, Searched, Searching } from "../../postgres/search.ts";
import { readSearched, search } from "../../postgres/search.ts";
import {
  ALWAYS,
  aliased,
  any,
  column,
  constant,
  list,
  qualified,
  text,
  texts,
  unionAll,
} from "../../postgres/sql.ts";
import { bindPolicy } from "../../rule/bind.ts";
import { findColumn } from "../../rule/binder.ts";
import { hangsOn, isAsked } from "../../rule/erasure/person.ts";
import { anyKeeps, keepsOn } from "../../rule/family/graph.ts";
import type { Link } from "../../rule/family/links.ts";
import { deletes, numbersOf, restricts } from "../../rule/family/links.ts";
import { contactsOf } from "../../rule/family/lookalikes.ts";
import { reach, viaAny } from "../../rule/family/reach.ts";
import type { Rule } from "../../rule/rule.ts";
import { isDatabaseStep, linksOf, removesRows, stepsOn } from "../../rule/rule.ts";
import { type Copies, readCopies } from "../../saved/copies.ts";
import { mayRead } from "../../state/migrate.ts";

/* `plan --key --search`: where the person's values are, less where the erasure would take them away. No value leaves this file. */

export async function searchPerson(
  database: Database,
  own: Rule,
  typed: string,
  onProgress: (share: number) => void,
): Promise<SearchReport> {
  const { rule, key, values, tables, copies } = await database.transaction(async (tx) => {
    const key = await parseKey(tx, own.table, typed);
    const { rule, problems } = await bindPolicy(
      tx,
      own.catalog.within(tx),
      own.file,
      own.policy,
      [key],
      own.graph,
    );
    if (!rule) throw new PolicyError(problems);
    const copies = (await mayRead(tx, "undo_chunks")) ? await readCopies(tx, rule.catalog.within(tx)) : [];
    return {
      rule,
      key,
      copies,
      values: await valuesOf(tx, rule, key, copies),
      tables: await readSearched(tx),
    };
  });
  if (values.length === 0) {
    throw refused(
      rule.policy.identifiers
        ? "There is nothing to search for: no row has this key, or its identifiers are empty. Search before you erase, while the row has its values."
        : `There is nothing to search for. Name the columns that identify a person, such as identifiers: [${contactsOf(rule.table).join(", ") || "email"}]`,
    );
  }

  const [columns, unread]: [SearchReport["columns"], Set<string>] = [[], new Set()];
  const needles = needlesFor(values);
  for (const each of copies) {
    const searched = tables.find(({ oid }) => each.table && overlapsOid(each.table, oid));
    if (searched)
      columns.push(
        ...(await database.transaction((tx) => leftInCopies(tx, rule, key, each, searched, needles))),
      );
  }
  for await (const { table, hits, share } of search(database, tables, needles)) {
    if (!hits) unread.add(table.shownAs);
    else if (hits.length > 0)
      columns.push(
        ...(await database.transaction((tx) => leftAmong(tx, rule, key, table, hits), { revisits: true })),
      );
    onProgress(share);
  }
  return {
    ok: unread.size === 0 && columns.every(({ retained }) => retained),
    columns: addUp("rows", columns),
    tables: new Set(tables.map(({ shownAs }) => shownAs)).size - unread.size,
    unread: [...unread],
  };
}

/** A plain number would be found everywhere. */
async function valuesOf(
  tx: Transaction,
  { table, policy }: Rule,
  key: string,
  copies: Copies[],
): Promise<string[]> {
  const parts: string[] = JSON.parse(key);
  const identifiers = (policy.identifiers ?? []).map((each) => {
    const { name, baseType } = findColumn(table, each);
    return baseType.startsWith("_")
      ? sql`${column(table.name, name)}::text[]`
      : sql`array[${column(table.name, name)}::text]`;
  });
  const places = [
    sql`${aliased(table)} where ${isAsked(table, [key])}`,
    ...copies
      .filter((each) => each.table && overlaps(each.table, table))
      .map((each) => each.matching(table, isAsked(table, [key]))),
  ];
  const held = sql.join([sql`'{}'::text[]`, ...identifiers], sql` || `);
  const found = await tx.rows<{ value: string }>(sql`select btrim(value) as value
    from (${unionAll(places.map((from) => sql`select unnest(${held}) as value from ${from}`))}) as _values where btrim(value) <> ''`);
  return [
    ...new Set([...found.map(({ value }) => value), ...parts.slice(-1).filter((part) => !isDecimal(part))]),
  ];
}

/** In any letter case, whatever the database's locale, and as it would stand in JSON or a URL. Not as a part of a longer word. */
function needlesFor(values: string[]): Needles {
  const spellings = [
    ...new Set(
      values.flatMap((value) => [value, JSON.stringify(value).slice(1, -1), encodeURIComponent(value)]),
    ),
  ];
  const literal = (character: string): string => {
    const cases = [...new Set([character.toLowerCase(), character.toUpperCase()])].filter(
      (each) => [...each].length === 1,
    );
    return cases.length > 1 ? `[${cases.join("")}]` : character.replace(/[\\^$.|?*+()[\]{}]/, "\\$&");
  };
  const pattern = `(^|[^A-Za-z0-9]|\\\\[nrt]|%[0-9A-Fa-f]{2})(${spellings.map((each) => [...each].map(literal).join("")).join("|")})($|[^A-Za-z0-9])`;
  // A plain search for the longest run that every spelling has spares nearly all rows the regular expression.
  const runs = values.map((value) =>
    (value.toLowerCase().match(/[a-z\d._-]+/g) ?? [""]).reduce((a, b) => (b.length > a.length ? b : a)),
  );
  return {
    holds: (value) =>
      sql`case when ${any([...new Set(runs)].map((run) => sql`lower(${value}) like ${text(`%${run}%`)}`))} then ${value} ~ ${text(pattern)} end`,
  };
}

/** The links whose rows lose the column's value. 0 stands for the person's own row. */
function erasing(rule: Rule, table: Table | undefined, wanted: string): number[] {
  const steps = stepsOn(rule).filter(isDatabaseStep);
  const generated = table?.columns.find((each) => each.name === wanted && each.generated);
  const isWritten = (written: string[]): boolean =>
    [wanted, ...namesIn(generated?.default ?? "")].some((each) => written.includes(each));
  const isOwn =
    removesRows({ steps }) ||
    steps.some(({ related, writes = {} }) => !related && isWritten(Object.keys(writes)));
  return [
    ...(isOwn ? [0] : []),
    ...numbersOf(followed(rule).filter((link) => deletes(link) || isWritten(link.writes))),
  ];
}

const followed = (rule: Rule): Link[] =>
  linksOf({ steps: stepsOn(rule).filter(isDatabaseStep) }).filter((link) => !restricts(link));

/** Saved rows cannot be followed without writing, so all those of a table that the erasure reaches only through another count as erased. */
async function leftInCopies(
  tx: Transaction,
  rule: Rule,
  key: string,
  copies: Copies,
  searched: Searched,
  { holds }: Needles,
): Promise<SearchReport["columns"]> {
  const { table } = copies;
  const wanted = searched.columns.filter((each) => copies.columns.includes(each));
  if (!table || wanted.length === 0) return [];
  const isPerson = isAsked(rule.table, [key]);
  const isReachedBy = ({ causes, pairs }: Link): SQL =>
    causes.some(Boolean)
      ? ALWAYS
      : hangsOn(table, pairs, sql`select * from ${aliased(rule.table)} where ${isPerson}`);

  const counts = wanted.map((each) => {
    const numbers = erasing(rule, table, each);
    const links = followed(rule).filter(
      ({ number, child }) => numbers.includes(number) && overlaps(child, table),
    );
    const isErased = any([
      ...links.map(isReachedBy),
      ...(overlaps(table, rule.table) ? [isAsked(table, [key])] : []),
    ]);
    return sql`count(*) filter (where ${holds(sql`(${column(table.name, each)}::text collate "C")`)} and (${isErased}) is not true)`;
  });
  const isRetained = anyKeeps(keepsOn(rule.graph.retained, table));
  const [found] = await tx.rows<{ rows: number[] }>(
    sql`select to_json(array[${list(counts)}]) as rows from ${copies.matching(table, sql`(${isRetained}) is not true`)}`,
  );
  return wanted
    .map((each, index) => ({
      table: `${searched.shownAs} (saved rows)`,
      column: each,
      rows: found?.rows[index] ?? 0,
    }))
    .filter(({ rows }) => rows > 0);
}

async function leftAmong(
  tx: Transaction,
  rule: Rule,
  key: string,
  searched: Searched,
  hits: NonNullable<Searching["hits"]>,
): Promise<SearchReport["columns"]> {
  const [table] = await rule.catalog
    .within(tx)
    .tables(rule.catalog.names.some(({ oid }) => oid === searched.oid) ? [searched.oid] : []);
  const isRetained = table ? anyKeeps(keepsOn(rule.graph.retained, table)) : sql`false`;

  const counts = hits.map(
    ({
      column: wanted,
      tids,
    }) => sql`select ${text(wanted)} as column, (${isRetained}) is true as retained, count(*) as rows
      from only ${qualified(searched)} where ctid = any(${texts(tids)}::tid[])
        and (ctid in (select _tid from _reach where _oid = ${constant(searched.oid, "oid")} and ${viaAny("_reach", erasing(rule, table, wanted))})) is not true
      group by 2`,
  );
  const found = await tx.rows<{ column: string; retained: boolean; rows: number }>(
    sql`with recursive ${reach(followed(rule), rowSetByKey(rule.table, [{ key }]))} ${unionAll(counts)}`,
  );
  return found.map(({ retained, ...rest }) => ({
    table: searched.shownAs,
    ...rest,
    ...(retained && { retained }),
  }));
}
