import { type SQL, sql } from "drizzle-orm";
import type { SetStep } from "../../actions/set/step.ts";
import { isUnstamped, newValue, removing } from "../../actions/set/values.ts";
import { asFailure } from "../../core/errors.ts";
import type { SearchReport } from "../../core/results.ts";
import { namesIn } from "../../policy/values/fragment.ts";
import { columnsNamed, displayName, overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { countRows, isAt, rowSetByKey } from "../../postgres/rows.ts";
import type { Needles, Searched, Searching } from "../../postgres/search.ts";
import {
  ALWAYS,
  aliased,
  all,
  any,
  cast,
  column,
  constant,
  fragment,
  list,
  name,
  qualified,
  texts,
  unionAll,
} from "../../postgres/sql.ts";
import { hangsOn, isAsked } from "../../rule/erasure/person.ts";
import { anyKeeps, keepsOn, projected } from "../../rule/family/graph.ts";
import { deletes, type Link, restricts } from "../../rule/family/links.ts";
import { parentsIn, reach, viaAny } from "../../rule/family/reach.ts";
import { columnsOn } from "../../rule/pairs.ts";
import {
  type DatabaseStep,
  isDatabaseStep,
  linksOf,
  type Rule,
  removesRows,
  stepsOn,
} from "../../rule/rule.ts";
import { type Copies, inWholeCopies } from "../../saved/copies.ts";
import { everywhere } from "./staying.ts";

/*
 * For the rows in which a search has found the person, works out what each column would hold after the erasure, and searches
 * that. So a new value such as `'deleted-' || email` is found too. It only reads.
 */

/** Whom a search is for. The rule is bound to their key. */
interface Person {
  rule: Rule;
  key: string;
  /** All the saved rows that there are. */
  copies: Copies[];
}

export interface Sought extends Person {
  needles: Needles;
  /** As `followed` gives them. */
  links: Link[];
}

/** Some rows of a table, which is in scope under its name. */
interface Found {
  table: Table;
  from: SQL;
  columns: string[];
  /** The row is one that the link leads to. Without a link, it is the person's own. */
  isReached(link?: Link): SQL;
  /** It goes, whatever the actions say. */
  isPurged?: SQL;
}

const databaseSteps = (rule: Rule): DatabaseStep[] => stepsOn(rule).filter(isDatabaseStep);

/** The links along which the erasure changes rows. One no longer leads to the rows in which an earlier `set` has overwritten it. */
export function followed(person: Person): Link[] {
  const { rule } = person;
  const links = linksOf({ steps: databaseSteps(rule) }).filter((link) => !restricts(link));
  return links.map((link) => {
    const theirs = columnsOn("theirs", link.pairs);
    const cuts = links
      .filter(({ effect, stage, child }) => effect === "write" && stage < link.stage && child === link.child)
      .filter(({ writes }) => writes.some((each) => theirs.includes(each)))
      .map(({ child, pairs, filter }) =>
        all([hangsOn(child, pairs, sql`select * from ${personIn(person)}`), filter]),
      )
      .map((isOverwritten) => sql`(${isOverwritten}) is not true`);
    return cuts.length > 0 ? { ...link, filter: all([link.filter, ...cuts]) } : link;
  });
}

/** `_reach` has the live rows that the erasure comes to. */
const reachOf = ({ rule, key, links }: Sought): SQL => reach(links, rowSetByKey(rule.table, [{ key }]));

const holds = ({ needles }: Sought, value: SQL): SQL => needles.holds(sql`((${value})::text collate "C")`);

/** The links by which a step comes to the table's rows. `undefined` stands for the person's own row. */
function waysInto({ rule, links }: Sought, step: DatabaseStep, table: Table): (Link | undefined)[] {
  const numbers = (step.family?.links ?? []).map(({ number }) => number);
  return [
    ...(!step.action.related && overlaps(table, rule.table) ? [undefined] : []),
    ...links.filter(({ number, child }) => numbers.includes(number) && overlaps(child, table)),
  ];
}

const isDeleted = (sought: Sought, { table, isReached, isPurged = sql`false` }: Found): SQL =>
  any([
    isPurged,
    ...databaseSteps(sought.rule).flatMap((step) =>
      waysInto(sought, step, table)
        .filter((link) => (link ? deletes(link) : removesRows({ steps: [step] })))
        .map(isReached),
    ),
  ]);

/** The person's row, live or saved, as `_person`. */
function personIn({ rule: { table }, key, copies }: Person): SQL {
  const columns = list(table.columns.map((each) => name(each.name)));
  const places = everywhere(table, isAsked(table, [key]), copies);
  return sql`(${unionAll(places.map((from) => sql`select ${columns} from ${from}`))}) as _person`;
}

/** Without `triesSql`, a { sql } value is taken to leave the old one. */
function valueAfter(sought: Sought, found: Found, wanted: string, triesSql: boolean): SQL {
  const { rule } = sought;
  const { table, isReached } = found;
  const [target] = columnsNamed(table, [wanted]);
  const current = column(table.name, wanted);
  if (!target) return current;
  if (target.generated && triesSql) {
    const read = columnsNamed(table, namesIn(target.default ?? "")).filter(({ generated }) => !generated);
    const values = read.map(
      (each) => sql`${valueAfter(sought, found, each.name, triesSql)} as ${name(each.name)}`,
    );
    return sql`(select ${fragment(target.default ?? "null")} from (select ${list(values)}) as _after)`;
  }

  function written(step: SetStep): SQL {
    const alias = step.related?.join.alias ?? rule.table.name;
    const assignments = removing(step.assignments, "_person", personIn(sought));
    const assignment = assignments.find((each) => each.column.name === wanted);
    if (!assignment || (assignment.value.kind === "sql" && !triesSql)) return current;
    const value = newValue(alias, assignment, isUnstamped(alias, assignments));
    return sql`(select ${cast(sql`(${value})`, assignment.column.type)} from (select ${name(table.name)}.*) as ${name(alias)})`;
  }

  // The last write is the one that stands.
  const writes = databaseSteps(rule)
    .toReversed()
    .flatMap((step) =>
      waysInto(sought, step, table)
        .filter((link) => (link?.writes ?? Object.keys(step.writes ?? {})).includes(wanted))
        .map(
          (link) =>
            sql`when ${isReached(link)} then ${link?.key && link.effect !== "write" ? sql`null` : written(step as SetStep)}`,
        ),
    );
  return writes.length > 0 ? sql`(case ${sql.join(writes, sql` `)} else ${current} end)` : current;
}

/** For each column, how many of the rows would still have the person: those that are retained, and the others. */
async function countLeft(
  tx: Transaction,
  sought: Sought,
  found: Found,
  definitions: SQL[],
): Promise<{ column: string; rows: number; retained: boolean }[]> {
  const isRetained = anyKeeps(keepsOn(sought.rule.graph.retained, found.table));
  function count(inner: Transaction, triesSql: boolean): Promise<{ retained: boolean; rows: number[] }[]> {
    const counts = found.columns.map(
      (each) => sql`count(*) filter (where ${holds(sought, valueAfter(sought, found, each, triesSql))})`,
    );
    return inner.rows(sql`with recursive ${list([reachOf(sought), ...definitions])}
      select (${isRetained}) is true as retained, to_json(array[${list(counts)}]) as rows
      from ${found.from} and (${isDeleted(sought, found)}) is not true group by 1 order by 1`);
  }
  // Some values cannot be worked out without writing, such as one from a sequence. Any other error comes again.
  const counted = await tx.savepoint((trial) => count(trial, true)).catch(() => count(tx, false));
  return found.columns
    .flatMap((each, index) =>
      counted.map(({ retained, rows }) => ({ column: each, rows: rows[index] ?? 0, retained })),
    )
    .filter(({ rows }) => rows > 0);
}

export async function leftAmong(
  tx: Transaction,
  sought: Sought,
  searched: Searched,
  hits: NonNullable<Searching["hits"]>,
): Promise<SearchReport["columns"]> {
  const { catalog } = sought.rule;
  const { oid, shownAs, columns } = searched;
  if (!catalog.names.some((each) => each.oid === oid))
    return hits.map((each) => ({ table: shownAs, column: each.column, rows: each.tids.length }));

  const table = await catalog.within(tx).table(oid);
  const from = sql`only ${qualified(table)} where ctid = any(${texts([...new Set(hits.flatMap(({ tids }) => tids))])}::tid[])`;
  const isReached = (link?: Link): SQL =>
    sql`${column(table.name, "ctid")} in (select _tid from _reach where _oid = ${constant(oid, "oid")} and ${viaAny("_reach", [link?.number ?? 0])})`;
  const left = await countLeft(tx, sought, { table, from, columns, isReached }, []);
  return left.map(({ retained, ...rest }) => ({ table: shownAs, ...rest, ...(retained && { retained }) }));
}

/** The transaction is read-only, or the role may only read. */
const NEEDS_WRITING = ["25006", "42501"];

/** The columns of other tables to which the erasure itself would write the person, as a `copy` does. */
export async function leftByInserts(tx: Transaction, sought: Sought): Promise<SearchReport["columns"]> {
  const { rule, key } = sought;
  const { table } = rule;
  const from = sql`${aliased(table)} where ${isAsked(table, [key])}`;
  const own: Found = { table, from, columns: [], isReached: (link) => (link ? sql`false` : ALWAYS) };
  const left: SearchReport["columns"] = [];
  const steps = databaseSteps(rule);
  for (const [index, { inserts }] of steps.entries()) {
    if (!inserts) continue;
    const earlier = { ...sought, rule: { ...rule, steps: steps.slice(0, index) } };
    const { into, values } = inserts;
    const retained = keepsOn(rule.graph.retained, into).length > 0;
    for (const { column: target, value } of values) {
      const count = (triesSql: boolean): Promise<number> => {
        const row = table.columns.map(
          (each) => sql`${valueAfter(earlier, own, each.name, triesSql)} as ${name(each.name)}`,
        );
        const rows = sql`(select ${list(row)} from ${from}) as ${name(table.name)} where ${holds(sought, value)}`;
        return tx.savepoint((trial) => countRows(trial, rows));
      };
      // A value that cannot be worked out without writing, such as one from a sequence, is taken to be nobody's.
      const rows = await count(true)
        .catch(() => count(false))
        .catch((error: unknown) =>
          NEEDS_WRITING.includes(asFailure(error).code ?? "") ? 0 : Promise.reject(error),
        );
      left.push({ table: displayName(into), column: target.name, rows, ...(retained && { retained }) });
    }
  }
  return left.filter(({ rows }) => rows > 0);
}

const parentsBy = ({ number }: Link): SQL => name(`_parents_${number}`);

/** The saved row of `table` is one that the link leads to. */
const isLedToBy = (link: Link, table: Table): SQL =>
  all([
    hangsOn(table, link.pairs, sql`table ${parentsBy(link)}`),
    link.filter && projected(link.filter, link.child, table.name),
  ]);

/**
 * A `with` item for each link: the rows, live or saved, that it leads on from. Saved rows have no address, so they are
 * followed by their values, and only once along a link. Those further down a chain are reported as left.
 */
function parentsOfLinks({ rule, key, copies, links }: Sought): SQL[] {
  return links.map((link) => {
    const { parent, causes, pairs } = link;
    const isReached = any([
      ...(causes.includes(0) ? [isAsked({ ...rule.table, name: parent.name }, [key])] : []),
      ...links
        .filter(({ number }) => causes.includes(number) && number < link.number)
        .map((cause) => isLedToBy(cause, parent)),
    ]);
    const ours = (alias: string): SQL => list(columnsOn("ours", pairs).map((each) => column(alias, each)));
    return sql`${parentsBy(link)} as materialized (${unionAll([
      sql`select ${ours("_parent")} from _reach ${parentsIn(link, "_reach")}`,
      ...inWholeCopies(parent, all([isReached, link.parentFilter]), copies).map(
        (from) => sql`select ${ours(parent.name)} from ${from}`,
      ),
    ])})`;
  });
}

export async function leftInCopies(
  tx: Transaction,
  sought: Sought,
  copies: Copies,
  searched: Searched,
): Promise<SearchReport["columns"]> {
  const { table } = copies;
  const columns = searched.columns.filter((each) => copies.columns.includes(each));
  if (!table || columns.length === 0) return [];

  const keyIn = (alias: string): SQL => list(table.key.map((part) => column(alias, part)));
  // The record of an update has only some of its row's columns, so the live row speaks for it too.
  const isOfLiveRow = ({ number }: Link): SQL[] =>
    copies.written && table.key.length > 0
      ? [
          sql`(${keyIn(table.name)}) in (select ${keyIn("_live")} from _reach join ${aliased(table, "_live")} on ${viaAny("_reach", [number])} and ${isAt("_live", "_reach")})`,
        ]
      : [];
  const found: Found = {
    table,
    columns,
    from: copies.matching(table, any(columns.map((each) => holds(sought, column(table.name, each))))),
    isReached: (link) => (link ? any([sql`(${isLedToBy(link, table)})`, ...isOfLiveRow(link)]) : sql`false`),
    isPurged: overlaps(table, sought.rule.table) ? isAsked(table, [sought.key]) : undefined,
  };
  return (await countLeft(tx, sought, found, parentsOfLinks(sought)))
    .filter(({ retained }) => !retained)
    .map((each) => ({ table: `${searched.shownAs} (saved rows)`, column: each.column, rows: each.rows }));
}
