import { type SQL, sql } from "drizzle-orm";
import { groupBy } from "../../core/lists.ts";
import type { Reached, ResourceCount } from "../../core/results.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { type Cascade, deletes, type Link, restricts } from "../../postgres/family/links.ts";
import { rowsWritten } from "../../postgres/family/locks.ts";
import { numbersOf, reach, viaAny } from "../../postgres/family/reach.ts";
import { referencesQuery } from "../../postgres/resources/references.ts";
import { type RowSet, rowsOf } from "../../postgres/rows.ts";
import { unblocked } from "../../postgres/rule/count.ts";
import { isDue, isInGroup, isPending, isToWrite, notKept, sourceOf } from "../../postgres/rule/predicate.ts";
import { type GroupSet, isDatabaseStep, isOutsideStep } from "../../postgres/rule/rule.ts";
import { aliased, all, column, list } from "../../postgres/sql.ts";

/* What `plan` counts beside the rows themselves. */

const UNBLOCKED: RowSet = { relation: sql`_unblocked as _batch` };

async function countsFrom(tx: Transaction, query: SQL): Promise<number[]> {
  const [row] = await tx.rows<{ counts: number[] }>(query);
  return row?.counts ?? [];
}

/** Each of `queries` counts something, and may read `_unblocked`. */
async function countFromUnblocked(
  tx: Transaction,
  groupSet: GroupSet,
  queries: SQL[],
  definitions = sql``,
): Promise<number[]> {
  if (queries.length === 0) return [];
  const counts = list(queries.map((query) => sql`(select count(*) from (${query}) as _counted)`));
  return countsFrom(
    tx,
    sql`with recursive ${unblocked(groupSet)} select (${definitions} select to_json(array[${counts}])) as counts`,
  );
}

/** For each keep rule, the rows that it holds and that are due. A row may be held by several. */
export async function countKept(tx: Transaction, groupSet: GroupSet): Promise<number[]> {
  const held = notKept(groupSet).map((free) => sql`count(*) filter (where not (${free}))`);
  if (held.length === 0) return [];
  return countsFrom(
    tx,
    sql`select to_json(array[${list(held)}]) as counts from ${sourceOf(groupSet)}
      where ${all([isInGroup(groupSet), isDue(groupSet), isPending(groupSet)])}`,
  );
}

/** What foreign keys do to other rows, from the rows of `start` on. */
async function countReached(
  tx: Transaction,
  groupSet: GroupSet,
  cascade: Cascade,
  start: RowSet,
): Promise<Reached[]> {
  const links = cascade.links.filter((link) => !restricts(link));
  const deleted = cascade.written ? [-1] : [0, ...numbersOf(links.filter(deletes))];
  const kinds = [...groupBy(links, (link) => link.child.oid + effectOf(link)).values()];
  const queries = kinds.map(
    (alike) => sql`select _oid, _tid from _reach where ${viaAny("_reach", numbersOf(alike))}
      except select _oid, _tid from _reach where ${viaAny("_reach", alike.some(deletes) ? [0] : deleted)}`,
  );
  const counts = await countFromUnblocked(
    tx,
    groupSet,
    queries,
    sql`with recursive ${reach(cascade, links, start)}`,
  );
  return kinds.flatMap(([link], index) =>
    link ? [{ table: displayName(link.child), effect: effectOf(link), rows: counts[index] ?? 0 }] : [],
  );
}

function effectOf({ on, effect }: Link): Reached["effect"] {
  if (on === "update") return "update";
  return effect === "set null" || effect === "set default" ? effect : "delete";
}

export async function countCascaded(tx: Transaction, groupSet: GroupSet): Promise<Reached[]> {
  const reached: Reached[] = [];
  for (const step of groupSet.steps.filter(isDatabaseStep)) {
    if (step.cascade)
      reached.push(
        ...(await countReached(tx, groupSet, step.cascade, rowsWritten(groupSet, step, UNBLOCKED))),
      );
  }
  return reached;
}

export async function countUpdated(tx: Transaction, groupSet: GroupSet): Promise<Reached[]> {
  const written = groupSet.steps.filter(isDatabaseStep).flatMap(({ related }) => (related ? [related] : []));
  const queries = written.map((related) => {
    const { table, alias, on } = related.join;
    return sql`select distinct ${column(alias, "tableoid")}, ${column(alias, "ctid")}
      from ${rowsOf(groupSet.rule.table, UNBLOCKED)} join ${aliased(table, alias)} on ${on}
      where ${isToWrite(groupSet, related)}`;
  });
  const counts = await countFromUnblocked(tx, groupSet, queries);
  return written.map(({ join }, index) => ({
    table: displayName(join.table),
    effect: "update",
    rows: counts[index] ?? 0,
  }));
}

export async function countResources(tx: Transaction, groupSet: GroupSet): Promise<ResourceCount[]> {
  const steps = groupSet.steps.filter(isOutsideStep);
  const queries = steps.map(
    (step) => sql`select distinct container, name from (${referencesQuery(step, UNBLOCKED)}) as _references`,
  );
  const counts = await countFromUnblocked(tx, groupSet, queries);
  return steps.map((step, index) => ({ kind: step.service.noun, count: counts[index] ?? 0 }));
}
