import { type SQL, sql } from "drizzle-orm";
import { addUp, groupBy } from "../../core/lists.ts";
import type { Findings } from "../../core/receipts.ts";
import type { Table } from "../../postgres/catalog/catalog.ts";
import { fullName, overlaps } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { ALWAYS, aliased, all, any, fragment, unionAll } from "../../postgres/sql.ts";
import { hangsOn, isAsked, retainsOf } from "../../rule/erasure/person.ts";
import { keepsOn } from "../../rule/family/graph.ts";
import { restricts } from "../../rule/family/links.ts";
import { columnsOn } from "../../rule/pairs.ts";
import { isDatabaseStep, linksOf, stepsOn } from "../../rule/rule.ts";
import type { Copies } from "../../saved/copies.ts";
import { inWholeCopies } from "../../saved/copies.ts";
import type { Search } from "./purge.ts";
import { isKeptIn } from "./purge.ts";
import type { Tracing } from "./trails.ts";
import { personOf, retainedOf, trailsOf } from "./trails.ts";

/* The rows of a person that an erasure leaves on purpose, counted for the receipt. */

export type Staying = Findings["staying"];

/** Each of `sources` is a from list and a where. They are counted in one statement. */
export async function countEach(tx: Transaction, sources: SQL[]): Promise<number[]> {
  if (sources.length === 0) return [];
  const counts = sources.map(
    (from, index) => sql`select ${index}::int as place, count(*) as rows from ${from}`,
  );
  return (await tx.rows<{ rows: number }>(sql`${unionAll(counts)} order by place`)).map(({ rows }) => rows);
}

interface Place {
  table: Table;
  from: SQL;
  reason: string;
}

export async function countStaying(tx: Transaction, places: Place[]): Promise<Staying> {
  const counts = await countEach(
    tx,
    places.map(({ from }) => from),
  );
  const found = places.map(({ table, reason }, index) => ({
    table: fullName(table),
    reason,
    rows: counts[index] ?? 0,
  }));
  return addUp("rows", found).filter(({ rows }) => rows > 0);
}

export const everywhere = (table: Table, condition: SQL, copies: Copies[]): SQL[] => [
  sql`${aliased(table)} where ${condition}`,
  ...inWholeCopies(table, condition, copies),
];

/** Retained and shared rows, and kept ones that a `set` or the purge has passed over, wherever they are. */
export function stayingOf(
  tx: Transaction,
  tracing: Tracing,
  searches: Search[],
  everything: Copies[],
): Promise<Staying> {
  // A row that several retains cover counts under the first.
  const retained = retainedOf(tracing).flatMap(({ table, rule, words }, index, each) => {
    const earlier = each.slice(0, index).filter((other) => other.table === table);
    const isCounted = any(earlier.map((other) => sql`(${other.rule.condition})`));
    return everywhere(table, all([rule.condition, sql`(${isCounted}) is not true`]), everything).map(
      (from) => ({ table, from, reason: words }),
    );
  });
  const trails = [...new Set([...trailsOf(tracing), ...searches.map(({ trail }) => trail)])].filter(
    ({ from }) => from,
  );
  const kept = tracing.rule.graph.keeps.flatMap((keep) => {
    const table = trails.find((trail) => overlaps(trail.table, keep.table))?.table;
    if (!table) return [];
    const ways = trails.filter((trail) => trail.table === table).map(({ condition }) => sql`(${condition})`);
    const isKept = all(keepsOn([keep], table).map(({ condition }) => condition));
    // One query for each way, so that each can use its index.
    const inTable = sql`(${sql.join(
      ways.map((way) => sql`select tableoid, ctid from ${aliased(table)} where ${way} and ${isKept}`),
      sql` union `,
    )}) as _kept`;
    const sources = [inTable, ...inWholeCopies(table, all([any(ways), isKept]), everything)];
    return sources.map((from) => ({ table, from, reason: keep.words }));
  });
  return countStaying(tx, [...retained, ...kept, ...sharedWithOthers(tracing)]);
}

/** A query for the rows of the policy's table but the person's. */
export const otherPeople = ({ rule: { table }, key }: Tracing): SQL =>
  sql`select * from ${aliased(table)} where not ${isAsked(table, [key])}`;

/** An action leaves a row that joins somebody else too, as where two people have one address. */
function sharedWithOthers(tracing: Tracing): Place[] {
  const { rule, marks } = tracing;
  const remembered = marks.columnsOf(rule.table).map(({ name }) => name);
  const links = linksOf({ steps: stepsOn(rule) }).filter(
    (link) =>
      link.isShareable &&
      link.causes.includes(0) &&
      !restricts(link) &&
      columnsOn("ours", link.pairs).every((each) => remembered.includes(each)),
  );
  return [...new Set(links.map(({ child }) => child))].map((table) => {
    const isShared = links
      .filter(({ child }) => child === table)
      .map(
        ({ pairs, filter }) =>
          sql`(${all([marks.refersTo(personOf(tracing), table, pairs), hangsOn(table, pairs, otherPeople(tracing)), filter])})`,
      );
    return {
      table,
      from: sql`${aliased(table)} where ${any(isShared)}`,
      reason: "Another person shares them",
    };
  });
}

/** The kept rows, live or saved, for which an action still has work. */
export async function keptFromActions(
  tx: Transaction,
  tracing: Tracing,
  everything: Copies[],
): Promise<Staying> {
  const places = trailsOf(tracing).flatMap(({ table, condition, from, overwrite, removes }) =>
    from && (overwrite || removes)
      ? tracing.rule.graph.keeps.flatMap((keep) =>
          keepsOn([keep], table).flatMap((own) =>
            everywhere(table, all([condition, overwrite?.pending, own.condition]), everything).map(
              (place) => ({ table, from: place, reason: keep.words }),
            ),
          ),
        )
      : [],
  );
  return countStaying(tx, [...places, ...passedOver(tracing, true)]);
}

/** Rows that still refer to the person, because every action on their link has a `where` that leaves them out: those that are kept, or the others. */
export function passedOver(tracing: Tracing, areKept: boolean): Place[] {
  const { rule, marks } = tracing;
  const acting = stepsOn(rule)
    .filter(isDatabaseStep)
    .flatMap(({ related, deletesRelated }) => (related ?? deletesRelated)?.join ?? []);
  const joins = [...acting, ...retainsOf(rule).map(({ join }) => join)].filter(({ ownFilter }) => !ownFilter);
  const links = groupBy(joins, ({ table, pairs }) => JSON.stringify([table.oid, pairs]));
  return [...links.values()].flatMap((onLink) => {
    const [first] = onLink;
    if (!first || onLink.some(({ unspared }) => unspared === ALWAYS)) return [];
    const { table, pairs, key } = first;
    const declared = key?.declared?.where ? fragment(key.declared.where) : undefined;
    const isLinked = all([marks.refersTo(personOf(tracing), table, pairs), declared]);
    const isMeant = any(onLink.map(({ unspared }) => sql`(${unspared})`));
    const from = sql`${aliased(table)} where ${isLinked} and (${isMeant}) is not true`;
    if (!areKept) return { table, from: sql`${from} and not ${isKeptIn(tracing, table)}`, reason: "" };
    return rule.graph.keeps.flatMap((keep) =>
      keepsOn([keep], table).map((own) => ({
        table,
        from: sql`${from} and ${own.condition}`,
        reason: keep.words,
      })),
    );
  });
}
