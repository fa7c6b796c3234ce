import { type SQL, sql } from "drizzle-orm";
import { groupBy } from "../lists.ts";
import { type Cascade, deletes, type Link, restricts } from "./cascade.ts";
import { displayName } from "./catalog.ts";
import type { Cohort } from "./cohort.ts";
import { going } from "./count.ts";
import type { Transaction } from "./database.ts";
import type { Reached, ResourceCount } from "./findings.ts";
import { rowsWritten } from "./lock.ts";
import { isDue, isInGroup, isPending, isToWrite, notKept, sourceOf } from "./predicate.ts";
import { numbersOf, reach, viaAny } from "./reach.ts";
import { referencesQuery } from "./references.ts";
import { type Seed, seeded } from "./rows.ts";
import { type ExternalStep, isDatabaseStep, isExternalStep } from "./rule.ts";
import { aliased, all, column, list } from "./sql.ts";

/* What `plan` counts beside the rows themselves. */

const GOING: Seed = { relation: sql`_going as _seed` };

async function countsFrom(tx: Transaction, query: SQL): Promise<number[]> {
  const [row] = await tx.rows<{ counts: number[] }>(query);
  return row?.counts ?? [];
}

/** Each of `queries` counts something, and may read `_going`. */
async function countGoing(
  tx: Transaction,
  cohort: Cohort,
  queries: SQL[],
  definitions = sql``,
): Promise<number[]> {
  if (queries.length === 0) return [];
  const counts = list(queries.map((query) => sql`(select count(*) from (${query}) as _counted)`));
  return countsFrom(
    tx,
    sql`with recursive ${going(cohort)} select (${definitions} select to_json(array[${counts}])) as counts`,
  );
}

/** For each keep rule, the rows that it holds and that are due. A row may be held by several. */
export async function countKept(tx: Transaction, cohort: Cohort): Promise<number[]> {
  const held = notKept(cohort).map((free) => sql`count(*) filter (where not (${free}))`);
  if (held.length === 0) return [];
  return countsFrom(
    tx,
    sql`select to_json(array[${list(held)}]) as counts from ${sourceOf(cohort)}
      where ${all([isInGroup(cohort), isDue(cohort), isPending(cohort)])}`,
  );
}

/** What foreign keys do to other rows, from the rows of `start` on. */
async function countReached(
  tx: Transaction,
  cohort: Cohort,
  cascade: Cascade,
  start: Seed,
): Promise<Reached[]> {
  const links = cascade.links.filter((link) => !restricts(link));
  const deleted = cascade.written ? [-1] : [0, ...numbersOf(links.filter(deletes))];
  const kinds = [...groupBy(links, (link) => link.child.oid + effectOf(link)).values()];
  const queries = kinds.map(
    (alike) => sql`select _oid, _tid from _reach where ${viaAny("_reach", numbersOf(alike))}
      except select _oid, _tid from _reach where ${viaAny("_reach", alike.some(deletes) ? [0] : deleted)}`,
  );
  const counts = await countGoing(tx, cohort, queries, sql`with recursive ${reach(cascade, links, start)}`);
  return kinds.flatMap(([link], index) =>
    link ? [{ table: displayName(link.child), effect: effectOf(link), rows: counts[index] ?? 0 }] : [],
  );
}

function effectOf({ on, effect }: Link): Reached["effect"] {
  if (on === "update") return "update";
  return effect === "set null" || effect === "set default" ? effect : "delete";
}

export async function countCascaded(tx: Transaction, cohort: Cohort): Promise<Reached[]> {
  const reached: Reached[] = [];
  for (const step of cohort.steps.filter(isDatabaseStep)) {
    const keys = step.cascade ?? step.overwrites;
    if (keys) reached.push(...(await countReached(tx, cohort, keys, rowsWritten(cohort, step, GOING))));
  }
  return reached;
}

export async function countUpdated(tx: Transaction, cohort: Cohort): Promise<Reached[]> {
  const written = cohort.steps.filter(isDatabaseStep).flatMap(({ related }) => (related ? [related] : []));
  const queries = written.map((related) => {
    const { table, alias, on } = related.join;
    return sql`select distinct ${column(alias, "tableoid")}, ${column(alias, "ctid")}
      from ${seeded(cohort.rule.table, GOING)} join ${aliased(table, alias)} on ${on}
      where ${isToWrite(cohort, related)}`;
  });
  const counts = await countGoing(tx, cohort, queries);
  return written.map(({ join }, index) => ({
    table: displayName(join.table),
    effect: "update",
    rows: counts[index] ?? 0,
  }));
}

function kindOf({ action, folders }: ExternalStep): ResourceCount["kind"] {
  if (action.kind === "deleteObjects") return folders ? "folders" : "objects";
  return action.kind === "deleteFaces" ? "faces" : "collections";
}

export async function countResources(tx: Transaction, cohort: Cohort): Promise<ResourceCount[]> {
  const steps = cohort.steps.filter(isExternalStep);
  const queries = steps.map(
    (step) => sql`select distinct container, name from (${referencesQuery(step, GOING)}) as _references`,
  );
  const counts = await countGoing(tx, cohort, queries);
  return steps.map((step, index) => ({ kind: kindOf(step), count: counts[index] ?? 0 }));
}
