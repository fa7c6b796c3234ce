import { type SQL, sql } from "drizzle-orm";
import { differs, isUnstamped, newValue } from "../../actions/set/values.ts";
import { namesIn } from "../../policy/values/fragment.ts";
import type { Column } from "../../postgres/catalog/catalog.ts";
import { overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { ALWAYS, aliased, all, any, cast, column, list, name, text } from "../../postgres/sql.ts";
import { anyKeeps, keepsOn } from "../../rule/family/graph.ts";
import { columnsOn, matching } from "../../rule/pairs.ts";
import { type Copies, isRenamed, type Overwrite, readCopies } from "../../saved/copies.ts";
import type { Mark } from "./marks.ts";
import { personOf, retainedOf, type Tracing, type Trail, trailsOf, withDropped } from "./trails.ts";

/* Finds the person among our own copies of rows, and takes them out. */

/** A trail, and the copies that it can lead into. */
export interface Search {
  trail: Trail;
  copies: Copies;
}

export const isKeptIn = ({ rule }: Tracing, table: Table): SQL => anyKeeps(keepsOn(rule.graph.keeps, table));

export const mustStay = (tracing: Tracing, table: Table): SQL =>
  any([isKeptIn(tracing, table), anyKeeps(keepsOn(retainedOf(tracing), table))]);

/** Those of the trail's rows that something is done to. */
const reachedBy = (tracing: Tracing, { table, condition, marksTable }: Trail): SQL =>
  all([condition, sql`not ${marksTable ? isKeptIn(tracing, table) : mustStay(tracing, table)}`]);

/** Marks the request's key, whether or not a row has it. */
export async function markKey(tx: Transaction, { rule, key, marks }: Tracing, mark: Mark): Promise<void> {
  const parts: string[] = JSON.parse(key);
  const values = marks
    .columnsOf(rule.table)
    .map(
      (each) =>
        sql`${cast(text(parts[rule.table.key.indexOf(each.name)] ?? null), each.type)} as ${name(each.name)}`,
    );
  await tx.affect(marks.add(mark, sql`from (select ${list(values)}) as ${name(rule.table.name)}`));
}

/** Marks the person, and the rows that a `set` writes, while they can still be found from the person's row. */
export async function markTables(tx: Transaction, tracing: Tracing): Promise<void> {
  await markKey(tx, tracing, personOf(tracing));
  for (const trail of trailsOf(tracing)) {
    if (trail.mark && trail.marksTable)
      await tx.affect(
        tracing.marks.add(trail.mark, sql`from ${aliased(trail.table)} where ${reachedBy(tracing, trail)}`),
      );
  }
}

export interface Traced {
  /** Every trail, with each set of copies that it leads into. */
  searches: Search[];
  /** The same, less those that have been read and had nothing to erase. */
  promising: Search[];
  /** Those that a trail leads into, but in which a column has since been renamed. */
  renamed: Copies[];
  /** All that there are. */
  copies: Copies[];
}

function mayStay({ rule }: Tracing, table: Table): boolean {
  const { keeps, retained } = rule.graph;
  return (
    keepsOn([...keeps, ...retained], table).length > 0 ||
    (rule.keep.length > 0 && overlaps(table, rule.table))
  );
}

/** Follows the trails through the copies until they lead to nothing new. */
export async function trace(tx: Transaction, tracing: Tracing): Promise<Traced> {
  const catalog = tracing.rule.catalog.within(tx);
  const everything = await readCopies(tx, catalog);
  const trails = everything.length > 0 ? await withDropped(tracing, catalog, trailsOf(tracing)) : [];
  const reached = trails.flatMap((trail) =>
    everything
      .filter(({ table }) => table && overlaps(table, trail.table))
      .map((copies) => ({ trail, copies })),
  );
  const renamed = reached.map(({ copies }) => copies).filter(isRenamed);
  // A renamed column reads as null, and may be the one that says that a row must stay.
  const searches = reached.filter(
    ({ trail, copies }) => copies.written || !renamed.includes(copies) || !mayStay(tracing, trail.table),
  );
  // The person's own copy comes first, since the rows in the tables may hang on it.
  const [own, others] = [
    searches.filter(({ trail }) => !trail.from),
    searches.filter(({ trail }) => trail.from),
  ];
  const empty = await follow(tx, tracing, own);
  await markTables(tx, tracing);
  empty.push(...(await follow(tx, tracing, others)));
  return {
    searches,
    promising: searches.filter((each) => !empty.includes(each)),
    renamed,
    copies: everything,
  };
}

/** Returns the searches that found no row. */
async function follow(tx: Transaction, tracing: Tracing, searches: Search[]): Promise<Search[]> {
  const [due, empty] = [new Set(searches), new Set<Search>()];
  for (const search of due) {
    const { trail, copies } = search;
    due.delete(search);
    // The record of an update to the person's own row may have an address that is now nowhere else.
    if (!trail.mark || (copies.written && trail.from)) continue;
    const from = trail.loop
      ? wholeChains(tracing, search, trail.loop)
      : sql`from ${copies.matching(trail.table, reachedBy(tracing, trail))}`;
    const [rows] = await tx.rows<{ found: number; added: number }>(
      tracing.marks.addCounting(trail.mark, from),
    );
    if (rows?.found === 0 && !copies.written) empty.add(search);
    else empty.delete(search);
    if (rows?.added === 0) continue;
    for (const next of searches) if (next.trail.from?.name === trail.mark.name) due.add(next);
  }
  return [...empty];
}

/** A chain of copies is followed to its end in one statement, which reads the record once, and not once for each link. */
function wholeChains(
  tracing: Tracing,
  { trail, copies }: Search,
  { pairs, filter }: NonNullable<Trail["loop"]>,
): SQL {
  const { table } = trail;
  const marked = tracing.marks.columnsOf(table).map((each) => each.name);
  const columnsIn = (alias: string, names: string[]): SQL => list(names.map((each) => column(alias, each)));
  return sql`from (
    with recursive _saved_rows as materialized (
      select ${columnsIn(table.name, [...new Set([...marked, ...columnsOn("theirs", pairs)])])}, ${trail.condition} as _is_first
      from ${copies.matching(table, all([filter, sql`not ${mustStay(tracing, table)}`]))}),
    _chain as (
      select ${columnsIn("_saved_rows", marked)} from _saved_rows where _is_first
      union select ${columnsIn("_saved_rows", marked)} from _chain join _saved_rows on ${matching(pairs, "_saved_rows", "_chain")})
    table _chain) as ${name(table.name)}`;
}

/** What is due to some copies: these go, and those get new values. */
interface Due {
  removal?: SQL;
  overwrite?: Overwrite;
}

export function dueIn(tracing: Tracing, { trail, copies }: Search): Due {
  if (copies.written) return dueInUpdates(tracing, trail, copies);
  const { table, condition, removes, overwrite } = trail;
  const assignments =
    overwrite?.assignments.filter((each) => copies.columns.includes(each.column.name)) ?? [];
  const removal = removes ? all([condition, sql`not ${mustStay(tracing, table)}`]) : undefined;
  if (!overwrite || assignments.length === 0) return { removal };
  const unstamped = isUnstamped(table.name, overwrite.assignments);
  // What waits for an archive has its generated columns too, which may repeat a value that is overwritten.
  const derived = table.columns.filter(
    (each) =>
      each.generated &&
      copies.columns.includes(each.name) &&
      assignments.some(({ column: written }) => namesIn(each.default ?? "").includes(written.name)),
  );
  // A column that the copy lacks could never be written, and so must not keep it pending.
  const pending =
    assignments.length < overwrite.assignments.length
      ? any(assignments.flatMap((each) => differs(table.name, each) ?? []))
      : overwrite.pending;
  return {
    removal,
    overwrite: {
      condition: all([condition, pending, sql`not ${isKeptIn(tracing, table)}`]),
      values: [
        ...assignments.map((each): [Column, SQL] => [each.column, newValue(table.name, each, unstamped)]),
        ...derived.map((each): [Column, SQL] => [each, sql`null`]),
      ],
    },
  };
}

/** Such a record has a row's key and its old values. The row itself lies elsewhere, and only it can say whether it stays. */
function dueInUpdates(tracing: Tracing, trail: Trail, { columns, written = [] }: Copies): Due {
  const { table, condition, mark, removes, overwrite } = trail;
  const key = list(table.key.map((part) => column(table.name, part)));
  const parts = table.key.map((_, index) => name(`_own_${index}`));
  function unless(stays: SQL): SQL {
    const itsRowStays = sql`exists (select from (select ${key}) as _own (${list(parts)}),
      lateral (select from ${aliased(table)} where (${key}) = (${list(parts)}) and ${stays}) as _row)`;
    return all([
      any([sql`(${condition} and not ${stays})`, ...(mark ? [tracing.marks.includes(mark)] : [])]),
      table.key.length > 0 ? sql`not ${itsRowStays}` : undefined,
    ]);
  }
  const removal = removes ? unless(mustStay(tracing, table)) : undefined;
  const assignments = (overwrite?.assignments ?? []).filter(
    (each) => columns.includes(each.column.name) && each.value.kind !== "now",
  );
  if (!overwrite || assignments.length === 0) return { removal };
  const found = unless(isKeptIn(tracing, table));
  // An expression may read columns that the record lacks.
  if (assignments.some(({ value }) => value.kind === "sql")) return { removal: found };
  return {
    removal,
    overwrite: {
      condition: all([found, any(assignments.flatMap((each) => differs(table.name, each) ?? []))]),
      values: assignments.map((each) => [each.column, newValue(table.name, each, ALWAYS)]),
      isInRow: !overwrite.link.some((each) => written.includes(each)),
    },
  };
}

/** Returns how many copies it took out or overwrote. */
export async function purge(tx: Transaction, tracing: Tracing, search: Search): Promise<number> {
  const { trail, copies } = search;
  const { removal, overwrite } = dueIn(tracing, search);
  const removed = removal ? await copies.remove(tx, trail.table, removal) : 0;
  // The file can no longer name a dropped column, and a restore would bring its values back.
  if (trail.overwrite && copies.dropped.length > 0)
    await copies.overwrite(tx, trail.table, {
      condition: reachedBy(tracing, trail),
      values: copies.dropped.map((each) => [{ name: each, type: "text" }, sql`null`]),
      isInRow: true,
    });
  return removed + (overwrite ? await copies.overwrite(tx, trail.table, overwrite) : 0);
}
