import { sql } from "drizzle-orm";
import { PolicyError, refused } from "../../core/errors.ts";
import { addUp } from "../../core/lists.ts";
import type { SearchReport } from "../../core/results.ts";
import { namesIn } from "../../policy/values/fragment.ts";
import { isDecimal } from "../../policy/values/quantity.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { parseKey } from "../../postgres/keys.ts";
import { rowSetByKey } from "../../postgres/rows.ts";
import type { Needles, Searched, Searching } from "../../postgres/search.ts";
import { readSearched, search } from "../../postgres/search.ts";
import { aliased, any, column, constant, qualified, text, texts, unionAll } from "../../postgres/sql.ts";
import { bindPolicy } from "../../rule/bind.ts";
import { findColumn } from "../../rule/binder.ts";
import { isAsked } from "../../rule/erasure/person.ts";
import { anyKeeps, keepsOn } from "../../rule/family/graph.ts";
import { deletes, numbersOf, restricts } from "../../rule/family/links.ts";
import { contactsOf } from "../../rule/family/lookalikes.ts";
import { reach, viaAny } from "../../rule/family/reach.ts";
import type { Rule } from "../../rule/rule.ts";
import { isDatabaseStep, linksOf, removesRows, stepsOn } from "../../rule/rule.ts";

/* `plan --key --search`: where the person's values are, less where the erasure would take them away. No value leaves this file. */

export async function searchPerson(
  database: Database,
  own: Rule,
  typed: string,
  onProgress: (share: number) => void,
): Promise<SearchReport> {
  const { rule, key, values, tables } = await database.transaction(async (tx) => {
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
    return { rule, key, values: await valuesOf(tx, rule, key), tables: await readSearched(tx) };
  });
  if (values.length === 0) {
    throw refused(
      rule.policy.identifiers
        ? "There is nothing to search for: no row has this key and a value in its identifiers."
        : `There is nothing to search for. Name the columns that identify a person, such as identifiers: [${contactsOf(rule.table).join(", ") || "email"}]`,
    );
  }

  const [columns, unread]: [SearchReport["columns"], Set<string>] = [[], new Set()];
  for await (const { table, hits, share } of search(database, tables, needlesFor(values))) {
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
async function valuesOf(tx: Transaction, { table, policy }: Rule, key: string): Promise<string[]> {
  const parts: string[] = JSON.parse(key);
  const identifiers = (policy.identifiers ?? []).map((each) => {
    const { name, baseType } = findColumn(table, each);
    return baseType.startsWith("_")
      ? sql`${column(table.name, name)}::text[]`
      : sql`array[${column(table.name, name)}::text]`;
  });
  const found = await tx.rows<{ value: string }>(sql`select btrim(value) as value
    from ${aliased(table)}, unnest(${sql.join([sql`'{}'::text[]`, ...identifiers], sql` || `)}) as value
    where ${isAsked(table, [key])} and btrim(value) <> ''`);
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

async function leftAmong(
  tx: Transaction,
  rule: Rule,
  key: string,
  searched: Searched,
  hits: NonNullable<Searching["hits"]>,
): Promise<SearchReport["columns"]> {
  const steps = stepsOn(rule).filter(isDatabaseStep);
  const links = linksOf({ steps }).filter((link) => !restricts(link));
  const [table] = await rule.catalog
    .within(tx)
    .tables(rule.catalog.names.some(({ oid }) => oid === searched.oid) ? [searched.oid] : []);
  const isRetained = table ? anyKeeps(keepsOn(rule.graph.retained, table)) : sql`false`;

  /** The links whose rows lose the column's value. */
  function erasing(wanted: string): number[] {
    const generated = table?.columns.find((each) => each.name === wanted && each.generated);
    const isWritten = (written: string[]): boolean =>
      [wanted, ...namesIn(generated?.default ?? "")].some((each) => written.includes(each));
    const isOwn =
      removesRows({ steps }) ||
      steps.some(({ related, writes = {} }) => !related && isWritten(Object.keys(writes)));
    return [
      ...(isOwn ? [0] : []),
      ...numbersOf(links.filter((link) => deletes(link) || isWritten(link.writes))),
    ];
  }

  const counts = hits.map(
    ({
      column: wanted,
      tids,
    }) => sql`select ${text(wanted)} as column, (${isRetained}) is true as retained, count(*) as rows
      from only ${qualified(searched)} where ctid = any(${texts(tids)}::tid[])
        and (ctid in (select _tid from _reach where _oid = ${constant(searched.oid, "oid")} and ${viaAny("_reach", erasing(wanted))})) is not true
      group by 2`,
  );
  const found = await tx.rows<{ column: string; retained: boolean; rows: number }>(
    sql`with recursive ${reach(links, rowSetByKey(rule.table, [{ key }]))} ${unionAll(counts)}`,
  );
  return found.map(({ retained, ...rest }) => ({
    table: searched.shownAs,
    ...rest,
    ...(retained && { retained }),
  }));
}
