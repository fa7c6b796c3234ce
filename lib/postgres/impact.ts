import { type SQL, sql } from "drizzle-orm";
import { deletes, restricts } from "./cascade.ts";
import { displayName } from "./catalog.ts";
import type { Cohort } from "./cohort.ts";
import { going } from "./count.ts";
import type { Transaction } from "./database.ts";
import type { Reached, ResourceCount } from "./findings.ts";
import { isDue, isInGroup, isPending, notKept, sourceOf } from "./predicate.ts";
import { reach, viaAny } from "./reach.ts";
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

export async function countCascaded(tx: Transaction, cohort: Cohort): Promise<Reached[]> {
  const { cascade } = cohort.rule;
  if (!cohort.steps.some(({ action }) => action.kind === "delete")) return [];
  const links = cascade.links.filter((link) => !restricts(link));
  const deleting = links.filter(deletes).map(({ number }) => number);

  const kinds = new Map<string, Omit<Reached, "rows"> & { numbers: number[] }>();
  for (const { child, effect: linkEffect, number } of links) {
    const effect = linkEffect === "set null" || linkEffect === "set default" ? linkEffect : "delete";
    const kind = kinds.get(child.oid + effect) ?? { table: displayName(child), effect, numbers: [] };
    kind.numbers.push(number);
    kinds.set(child.oid + effect, kind);
  }
  const queries = [...kinds.values()].map(
    ({ effect, numbers }) => sql`select _oid, _tid from _reach where ${viaAny("_reach", numbers)}
      except select _oid, _tid from _reach where ${viaAny("_reach", effect === "delete" ? [0] : [0, ...deleting])}`,
  );
  const counts = await countGoing(tx, cohort, queries, sql`with recursive ${reach(cascade, links, GOING)}`);
  return [...kinds.values()].map(({ table, effect }, index) => ({ table, effect, rows: counts[index] ?? 0 }));
}

export async function countUpdated(tx: Transaction, cohort: Cohort): Promise<Reached[]> {
  const written = cohort.steps.filter(isDatabaseStep).flatMap(({ related }) => (related ? [related] : []));
  const queries = written.map(
    ({
      join,
      pending,
    }) => sql`select distinct ${column(join.alias, "tableoid")}, ${column(join.alias, "ctid")}
      from ${seeded(cohort.rule.table, GOING)} join ${aliased(join.table, join.alias)} on ${join.on}
      where ${pending}`,
  );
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
    (step) =>
      sql`select distinct container, name from (${referencesQuery(cohort.rule, step, GOING)}) as _references`,
  );
  const counts = await countGoing(tx, cohort, queries);
  return steps.map((step, index) => ({ kind: kindOf(step), count: counts[index] ?? 0 }));
}
