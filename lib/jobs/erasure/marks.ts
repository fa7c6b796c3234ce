import { type SQL, sql } from "drizzle-orm";
import type { Column, Table } from "../../postgres/catalog/catalog.ts";
import { columnsNamed, fullName } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { asText, cast, constant, list, name, text } from "../../postgres/sql.ts";
import { findColumn } from "../../rule/binder.ts";
import { hangsOn, retainsOf } from "../../rule/erasure/person.ts";
import { keysInto } from "../../rule/family/graph.ts";
import type { Link } from "../../rule/family/links.ts";
import { areEqualities, columnsOn, sideOf } from "../../rule/pairs.ts";
import { linksOf, type Pair, protections, type Rule } from "../../rule/rule.ts";
import { valuesOf } from "../../saved/record-overwrites.ts";
import { erasureMarks, partialResources, partialRows } from "../../state/schema.ts";
import { isKeptOpen } from "./requests.ts";

/*
 * Once a row is gone, nothing leads from the person to what hung on it: a copy of its child, or a child that has no
 * foreign key. So an open request keeps the keys of the person's rows, each under a mark that says what befell it.
 */

const GONE = "gone from ";

/** Names some rows of one table. */
export interface Mark {
  name: string;
  table: Table;
  /** What it keeps of each row. Default: as `columnsOf` says. */
  columns?: Column[];
}

/** Rows that the erasure has deleted, and copies of rows that it would have. */
export const gone = (table: Table): Mark => ({ name: GONE + fullName(table), table });

/** Rows that the receipt has counted as changed. */
export const written = (table: Table): Mark => ({
  name: `counted in ${fullName(table)}`,
  table,
  columns: columnsNamed(table, table.key),
});

/** The link refers to a column that only an inheritance child has, so that child's rows need marks of their own. */
export const needsOwnMarks = ({ from, pairs }: Link): boolean =>
  columnsOn("ours", pairs).some((wanted) => !from.columns.some((each) => each.name === wanted));

/** The person's key, once their row was in neither its table nor a copy. A row that has the key after that is somebody else's. */
export const vacant = (table: Table): Mark => ({ name: "vacant", table });

export interface Marks {
  /** A statement that marks the rows of `from`, in which their table is in scope. */
  add(mark: Mark, from: SQL): SQL;
  /** The same as a query, which gives how many rows it `found`, and how many marks it `added`. */
  addCounting(mark: Mark, from: SQL): SQL;
  /** The row of `child` refers to a marked one. */
  refersTo(mark: Mark, child: Table, pairs: Pair[]): SQL;
  /** The row of the mark's table is itself marked. */
  includes(mark: Mark): SQL;
  /** Some row has the mark. */
  isGiven(mark: Mark): SQL;
  /** A statement that takes the mark from every row. */
  clear(mark: Mark): SQL;
  /** The table's key, and whatever else a link refers to. */
  columnsOf(table: Table): Column[];
  /** A query for the marked rows, with those columns. */
  rowsOf(mark: Mark): SQL;
  /** A query for every value of every marked row, as text in lower case. */
  values: SQL;
}

export function marksOf(requestId: string, rule: Rule): Marks {
  const joins = [
    ...linksOf(rule)
      .filter(({ key }) => !key)
      .map(({ parent, pairs }) => ({ own: parent, pairs })),
    ...retainsOf(rule).map(({ join }) => join),
    ...protections(rule.keep),
  ];

  function columnsOf(table: Table): Column[] {
    const wanted = [
      ...table.key,
      ...keysInto(rule.graph, table).flatMap(({ parentColumns }) => parentColumns),
      ...joins.flatMap(({ own, pairs }) => (own === table ? columnsOn("ours", pairs) : [])),
      ...(table === rule.table
        ? (rule.policy.identifiers ?? []).map((each) => findColumn(table, each).name)
        : []),
    ];
    return table.columns.filter((each) => wanted.includes(each.name));
  }

  // The last test only lowers the planner's estimate. Where it expects many marks, it reads them all for each row and does not hash them.
  const under = (mark: Mark): SQL =>
    sql`from ${erasureMarks} where request_id = ${requestId} and mark = ${mark.name} and mark || '' = ${mark.name}`;

  // `offset 0` keeps each cast from meeting another table's values.
  function rowsOf(mark: Mark): SQL {
    const values = columnsOf(mark.table).map(
      (each) => sql`${cast(sql`(keys ->> ${text(each.name)})`, each.type)} as ${name(each.name)}`,
    );
    return sql`select ${list(values)} ${under(mark)} offset 0`;
  }

  function refersTo(mark: Mark, child: Table, pairs: Pair[]): SQL {
    if (pairs.length === 0) return sql`false`;
    if (!areEqualities(pairs)) return hangsOn(child, pairs, rowsOf(mark));
    return sql`(${list(pairs.map(({ theirs, theirsAs }) => sideOf(child.name, theirs, theirsAs)))})
      in (select ${list(pairs.map(({ ours, oursAs }) => sideOf("_marked", ours, oursAs)))} from (${rowsOf(mark)}) as _marked)`;
  }

  function keysIn({ table, columns = columnsOf(table) }: Mark, from: SQL): SQL {
    const keys =
      columns.length > 0 ? valuesOf(columns, (each) => asText(table.name, each)) : sql`'{}'::jsonb`;
    return sql`select ${keys} as _keys ${from}`;
  }

  const inserting = (mark: Mark, found: SQL): SQL =>
    sql`insert into ${erasureMarks} (request_id, mark, digest, keys)
      select ${requestId}::uuid, ${mark.name}::text, md5(_keys::text)::uuid, _keys
      from ${found} where ${isKeptOpen(requestId)} on conflict do nothing`;

  return {
    columnsOf,
    rowsOf,
    refersTo,
    isGiven: (mark) => sql`exists (select ${under(mark)})`,
    clear: (mark) => sql`delete ${under(mark)}`,
    values: sql`select lower(value) from ${erasureMarks}, jsonb_each_text(keys) where request_id = ${requestId}`,
    includes: (mark) =>
      refersTo(
        mark,
        mark.table,
        mark.table.key.map((part) => ({ theirs: part, ours: part })),
      ),
    add: (mark, from) => inserting(mark, sql`(${keysIn(mark, from)}) as _found`),
    addCounting: (
      mark,
      from,
    ) => sql`with _found as (${keysIn(mark, from)}), _added as (${inserting(mark, sql`_found`)} returning 1)
      select (select count(*) from _found) as found, (select count(*) from _added) as added`,
  };
}

/** Any policy's progress on a large row lists the objects that the row named, and would stay until that policy next ran. */
export async function forgetProgressOnGone(tx: Transaction, requestId: string): Promise<void> {
  await tx.affect(sql`with forgotten as (
      delete from ${partialRows} where exists (
        select from ${erasureMarks}
        where request_id = ${requestId}
          and mark = concat(${GONE}::text, subject::json ->> 0, '.', subject::json ->> 1)
          and keys @> (
            select jsonb_object_agg(part, key::json ->> (place::int - 1))
            from json_array_elements_text(subject::json -> 2) with ordinality as parts (part, place)))
      returning id)
    delete from ${partialResources} where row_id in (table forgotten)`);
}

/** The calls for the person's own row have been made. */
export const called = (table: Table): Mark => ({ name: "called", table });

/** The person's row as far as the marks know it, under its table's name. The other columns are null. */
export function asRemembered(marks: Marks, mark: Mark): SQL {
  const known = marks.columnsOf(mark.table);
  const values = mark.table.columns.map(
    (each) =>
      sql`${known.includes(each) ? name(each.name) : cast(sql`null`, each.type)} as ${name(each.name)}`,
  );
  return sql`(select ${constant(mark.table.oid, "oid")} as tableoid, ${list(values)} from (${marks.rowsOf(mark)}) as _marked)`;
}
