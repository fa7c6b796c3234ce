import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { addUp, groupBy } from "../../core/lists.ts";
import type { SearchReport } from "../../core/results.ts";
import { inWords } from "../../core/words.ts";
import { flowScalar } from "../../policy/scalar.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import type { Needles, Searched, Searching } from "../../postgres/search.ts";
import { readSearched } from "../../postgres/search.ts";
import { integer, text, texts } from "../../postgres/sql.ts";
import type { Sweep } from "./compare.ts";

/* Looks for orphans in columns that nobody declared: a URL in a post, a key in a job's payload, another feature's table. */

/** Of more orphans than this, a sample is looked for, which takes from each folder in turn. */
export const MOST_NEEDLES = 20_000;

/** Without its prefix, a shorter name could be anything. */
const SHORTEST_BARE_NAME = 8;

/** A key has at most 1,024 bytes, and percent-encoding makes three characters of each. */
const LONGEST_SPELLING = 3_100;

/** A name ends where the text does, or at a character that could not continue it. */
const CONTINUES = String.raw`^([\w/%-]|\.\w)`;

export function needlesFor(prefix: string, names: string[]): Needles {
  const spellings = (value: string): string[] => [
    value,
    encodeURI(value),
    encodeURIComponent(value),
    value.replaceAll("/", "\\/"),
  ];
  // What every spelling of the prefix starts with.
  const [start = ""] = /^[\w.-]*/.exec(prefix) ?? [];
  const rests = [...new Set(names.flatMap(spellings))].map((each) => each.slice(start.length));
  const bare = names
    .map((each) => each.slice(prefix.length))
    .filter(({ length }) => length >= SHORTEST_BARE_NAME);

  const anywhere = (value: SQL): SQL =>
    start === ""
      ? sql`exists (select from _needles where strpos(${value}, _rest) > 0)`
      : sql`exists (
        select from (
            select substr(${value}, (sum(length(_part) + ${integer(start.length)}) over (order by _place))::int + 1, ${integer(LONGEST_SPELLING)}) as _tail
            from unnest(string_to_array(${value}, ${text(start)})) with ordinality as _parts (_part, _place)) as _after, _lengths
          where _length <= length(_tail) and left(_tail, _length) in (select _rest from _needles)
            and substr(_tail, _length + 1, 2) !~ ${text(CONTINUES)})`;

  return {
    definitions: [
      sql`_needles (_rest) as materialized (select unnest(${texts(rests)}) collate "C")`,
      sql`_bare (_name) as materialized (select unnest(${texts(bare)}) collate "C")`,
      sql`_lengths (_length) as materialized (select distinct length(_rest) from _needles)`,
    ],
    holds: (value) =>
      sql`case when strpos(${value}, ${text(start)}) = 0 then ${value} in (table _bare) else ${anywhere(value)} end`,
  };
}

/** All that can hold text, less what the file calls unrelated. A declared column stays in, since it may have a spelling that nobody knew of. */
export async function tablesToSearch(tx: Transaction, { rule: { graph } }: Sweep): Promise<Searched[]> {
  return (await readSearched(tx)).map((table) => ({
    ...table,
    columns: table.columns.filter(
      (wanted) =>
        !graph.unrelated.some(
          (each) => each.column === wanted && [each.table.oid, ...each.table.descendants].includes(table.oid),
        ),
    ),
  }));
}

export const NOTHING_FOUND: SearchReport = { ok: true, columns: [], tables: 0, unread: [] };

export function withHits(sofar: SearchReport, { table, hits, next }: Searching): SearchReport {
  const found = (hits ?? []).map(({ column, tids }) => ({ table: table.shownAs, column, rows: tids.length }));
  return {
    ok: sofar.ok && hits?.length === 0,
    columns: addUp("rows", [...sofar.columns, ...found]),
    tables: sofar.tables + Number(hits !== undefined && next.page === 0),
    unread: [...new Set([...sofar.unread, ...(hits ? [] : [table.shownAs])])],
  };
}

export function describeMentions({ columns, unread }: SearchReport): string {
  const causes = [
    ...(columns.length > 0
      ? [
          `${inWords(
            columns.map(({ table, column }) => `${table}.${column}`),
            "and",
          )} mentions some of them`,
        ]
      : []),
    ...(unread.length > 0 ? [`${inWords(unread, "and")} could not be searched for them`] : []),
  ];
  const lines = [
    ...[...groupBy(columns, ({ table }) => table)].map(([table, own]) => [
      table,
      `[${own.map(({ column }) => flowScalar(column)).join(", ")}]`,
    ]),
    ...unread.map((table) => [table, "all"]),
  ].map(([table = "", what]) => `\n  ${flowScalar(table)}: { unrelated: ${what} }`);
  return (
    `No orphan goes, because ${causes.join(", and ")}. Where a column refers to these things, declare it under its table's resources. ` +
    `Where it is only a record of the past, say so under "tables":${lines.join("")}`
  );
}
