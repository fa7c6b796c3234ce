import { type SQL, sql } from "drizzle-orm";
import type { SetStep } from "../../actions/set/step.ts";
import { isUnstamped, newValue, removing } from "../../actions/set/values.ts";
import type { SearchReport } from "../../core/results.ts";
import { namesIn } from "../../policy/values/fragment.ts";
import { overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { isAt, rowSetByKey } from "../../postgres/rows.ts";
import type { Needles, Searched, Searching } from "../../postgres/search.ts";
import {
  ALWAYS,
  aliased,
  all,
  any,
  column,
  constant,
  list,
  name,
  qualified,
  text,
  texts,
  unionAll,
} from "../../postgres/sql.ts";
import { hangsOn, isAsked } from "../../rule/erasure/person.ts";
import { anyKeeps, keepsOn, projected } from "../../rule/family/graph.ts";
import { deletes, type Link, restricts } from "../../rule/family/links.ts";
import { reach, viaAny } from "../../rule/family/reach.ts";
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

/* Of the rows in which a search has found the person, counts those in which the erasure would leave the value. It only reads. */

/** Whom a search is for. The rule is bound to their key. */
export interface Sought {
  rule: Rule;
  key: string;
  needles: Needles;
  /** All the saved rows that there are. */
  copies: Copies[];
}

/** One way in which a column loses the person's value. */
interface Clearing {
  /** The link that leads to the rows. Without one it is the person's own row. */
  link?: Link;
  /** True of the rows, under their table's name, in which the value is then gone. */
  condition: SQL;
}

const databaseSteps = (rule: Rule): DatabaseStep[] => stepsOn(rule).filter(isDatabaseStep);

const followed = (rule: Rule): Link[] =>
  linksOf({ steps: databaseSteps(rule) }).filter((link) => !restricts(link));

const reachOf = ({ rule, key }: Sought): SQL => reach(followed(rule), rowSetByKey(rule.table, [{ key }]));

const holdsIn = ({ needles }: Sought, value: SQL): SQL => needles.holds(sql`((${value})::text collate "C")`);

function clearingsOf(sought: Sought, table: Table, searched: Searched, wanted: string): Clearing[] {
  const generated = table.columns.find((each) => each.name === wanted && each.generated);
  const sources = [wanted, ...namesIn(generated?.default ?? "")];
  const isWritten = (written: string[]): boolean => sources.some((each) => written.includes(each));

  return databaseSteps(sought.rule).flatMap((step) => {
    const overwritten = (): SQL => isOverwritten(sought, step as SetStep, table, searched, sources);
    const own: Clearing[] = removesRows({ steps: [step] })
      ? [{ condition: ALWAYS }]
      : !step.related && overlaps(table, sought.rule.table) && isWritten(Object.keys(step.writes ?? {}))
        ? [{ condition: overwritten() }]
        : [];
    const linked = (step.family?.links ?? [])
      .filter(
        (link) =>
          overlaps(link.child, table) && (deletes(link) || (!restricts(link) && isWritten(link.writes))),
      )
      .map((link) => ({ link, condition: link.effect === "write" ? overwritten() : ALWAYS }));
    return [...own, ...linked];
  });
}

/** A new value that is made from the row's own text, such as `'deleted-' || email`, may still have the person in it. */
function isOverwritten(
  sought: Sought,
  step: SetStep,
  table: Table,
  searched: Searched,
  written: string[],
): SQL {
  const { rule, key } = sought;
  const alias = step.related?.join.alias ?? rule.table.name;
  const person = sql`(select * from ${aliased(rule.table)} where ${isAsked(rule.table, [key])}) as _person`;
  const assignments = removing(step.assignments, "_person", person);
  const stillThere = assignments
    .filter((each) => written.includes(each.column.name))
    .filter(
      ({ value }) =>
        value.kind === "without" ||
        (value.kind === "sql" && namesIn(value.sql).some((each) => searched.columns.includes(each))),
    )
    .map((each) => holdsIn(sought, newValue(alias, each, isUnstamped(alias, assignments))));
  if (stillThere.length === 0) return ALWAYS;
  return sql`(select ${any(stillThere)} from (select ${name(table.name)}.*) as ${name(alias)}) is not true`;
}

export async function leftAmong(
  tx: Transaction,
  sought: Sought,
  searched: Searched,
  hits: NonNullable<Searching["hits"]>,
): Promise<SearchReport["columns"]> {
  const { catalog, graph } = sought.rule;
  const [table] = await catalog
    .within(tx)
    .tables(catalog.names.some(({ oid }) => oid === searched.oid) ? [searched.oid] : []);
  const isRetained = table ? anyKeeps(keepsOn(graph.retained, table)) : sql`false`;
  const isClearedBy = ({ link, condition }: Clearing): SQL =>
    all([
      sql`ctid in (select _tid from _reach where _oid = ${constant(searched.oid, "oid")} and ${viaAny("_reach", [link?.number ?? 0])})`,
      condition,
    ]);

  const counts = hits.map(({ column: wanted, tids }) => {
    const isCleared = any((table ? clearingsOf(sought, table, searched, wanted) : []).map(isClearedBy));
    return sql`select ${text(wanted)} as column, (${isRetained}) is true as retained, count(*) as rows
      from only ${qualified(searched)} where ctid = any(${texts(tids)}::tid[]) and (${isCleared}) is not true group by 2`;
  });
  const found = await tx.rows<{ column: string; retained: boolean; rows: number }>(
    sql`with recursive ${reachOf(sought)} ${unionAll(counts)}`,
  );
  return found.map(({ retained, ...rest }) => ({
    table: searched.shownAs,
    ...rest,
    ...(retained && { retained }),
  }));
}

const reachedBy = (number: number): SQL => name(`_reached_${number}`);

/** The row of the link's child hangs on a row, live or saved, that one of `causes` leads to. */
const hangsOnAny = ({ child, pairs }: Link, causes: number[]): SQL =>
  any(causes.map((cause) => hangsOn(child, pairs, sql`table ${reachedBy(cause)}`)));

/**
 * `with` items for the person's row and for each link: the rows that it leads to, live or saved. Saved rows have no address,
 * so they are followed by their values, and only once along a link. Those further down a chain are reported as left.
 */
function reachedRows({ rule, key, copies }: Sought): SQL[] {
  const links = followed(rule);
  function define(number: number, table: Table, isSavedReached: SQL): SQL {
    const onward = links.filter(({ causes }) => causes.includes(number)).flatMap(({ pairs }) => pairs);
    const columns = list(columnsOn("ours", onward).map((each) => column(table.name, each)));
    const live = sql`_reach join ${aliased(table)} on ${viaAny("_reach", [number])} and ${isAt(table.name, "_reach")}`;
    const places = [live, ...inWholeCopies(table, isSavedReached, copies)];
    return sql`${reachedBy(number)} as materialized (${unionAll(places.map((from) => sql`select ${columns} from ${from}`))})`;
  }
  return [
    define(0, rule.table, isAsked(rule.table, [key])),
    ...links.map((link) => {
      const earlier = link.causes.filter((cause) => cause < link.number);
      return define(link.number, link.child, all([hangsOnAny(link, earlier), link.filter]));
    }),
  ];
}

export async function leftInCopies(
  tx: Transaction,
  sought: Sought,
  copies: Copies,
  searched: Searched,
): Promise<SearchReport["columns"]> {
  const { rule, key } = sought;
  const { table } = copies;
  const wanted = searched.columns.filter((each) => copies.columns.includes(each));
  if (!table || wanted.length === 0) return [];
  // The record of an update has only some of its row's columns.
  const isClearedBy = ({ link, condition }: Clearing): SQL[] => {
    if (!link) return [];
    const isReached = hangsOnAny({ ...link, child: table }, link.causes);
    if (copies.written) return [isReached];
    return [all([isReached, link.filter && projected(link.filter, link.child, table.name), condition])];
  };

  const counts = wanted.map((each) => {
    const isCleared = any([
      ...clearingsOf(sought, table, searched, each).flatMap(isClearedBy),
      ...(overlaps(table, rule.table) ? [isAsked(table, [key])] : []),
    ]);
    return sql`count(*) filter (where ${holdsIn(sought, column(table.name, each))} and (${isCleared}) is not true)`;
  });
  const isRetained = anyKeeps(keepsOn(rule.graph.retained, table));
  const [found] = await tx.rows<{ rows: number[] }>(
    sql`with recursive ${list([reachOf(sought), ...reachedRows(sought)])}
      select to_json(array[${list(counts)}]) as rows from ${copies.matching(table, sql`(${isRetained}) is not true`)}`,
  );
  return wanted
    .map((each, index) => ({
      table: `${searched.shownAs} (saved rows)`,
      column: each,
      rows: found?.rows[index] ?? 0,
    }))
    .filter(({ rows }) => rows > 0);
}
