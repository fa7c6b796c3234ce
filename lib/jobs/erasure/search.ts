import { sql } from "drizzle-orm";
import { PolicyError, refused } from "../../core/errors.ts";
import { addUp } from "../../core/lists.ts";
import type { SearchReport } from "../../core/results.ts";
import { isDecimal } from "../../policy/values/quantity.ts";
import { overlaps, overlapsOid } from "../../postgres/catalog/catalog.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { parseKey } from "../../postgres/keys.ts";
import type { Needles } from "../../postgres/search.ts";
import { readSearched, search } from "../../postgres/search.ts";
import { aliased, any, column, text, unionAll } from "../../postgres/sql.ts";
import { bindPolicy } from "../../rule/bind.ts";
import { findColumn } from "../../rule/binder.ts";
import { isAsked } from "../../rule/erasure/person.ts";
import { contactsOf } from "../../rule/family/lookalikes.ts";
import type { Rule } from "../../rule/rule.ts";
import { type Copies, readCopies } from "../../saved/copies.ts";
import { mayRead } from "../../state/migrate.ts";
import { followed, leftAmong, leftByInserts, leftInCopies } from "./unerased.ts";

/* `plan --key --search`: where the person's values are, less where the erasure would take them away. No value is shown or stored. */

const ONLY_READS = { readOnly: true, revisits: true };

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

  const sought = { rule, key, copies, links: followed({ rule, key, copies }), needles: needlesFor(values) };
  const columns = await database.transaction((tx) => leftByInserts(tx, sought), ONLY_READS);
  const unread = new Set<string>();
  for (const each of copies) {
    const searched = tables.find(({ oid }) => each.table && overlapsOid(each.table, oid));
    if (searched)
      columns.push(
        ...(await database.transaction((tx) => leftInCopies(tx, sought, each, searched), ONLY_READS)),
      );
  }
  for await (const { table, hits, share } of search(database, tables, sought.needles)) {
    if (!hits) unread.add(table.shownAs);
    else if (hits.length > 0)
      columns.push(...(await database.transaction((tx) => leftAmong(tx, sought, table, hits), ONLY_READS)));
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
