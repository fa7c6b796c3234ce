import { type SQL, sql } from "drizzle-orm";
import { rowsIn } from "../../core/family-tree.ts";
import { addUp } from "../../core/lists.ts";
import type { Reached, Relative, ResourceCount } from "../../core/results.ts";
import type { Keep } from "../../policy/types.ts";
import { displayName, overlaps } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { rowsOf } from "../../postgres/rows.ts";
import { all, column, list } from "../../postgres/sql.ts";
import { unblocked } from "../../rule/count.ts";
import { type Census, takeCensus, UNBLOCKED } from "../../rule/family/census.ts";
import { type Link, restricts } from "../../rule/family/links.ts";
import { isDue, isInGroup, isPending, isToWrite, notKept, sourceOf } from "../../rule/predicate.ts";
import { referencesQuery } from "../../rule/resources/references.ts";
import {
  type GroupSet,
  isDatabaseStep,
  isOutsideStep,
  linksOf,
  type RelatedWrite,
  type Rule,
} from "../../rule/rule.ts";

/* What `plan` counts beside the rows themselves. */

async function countsFrom(tx: Transaction, query: SQL): Promise<number[]> {
  const [row] = await tx.rows<{ counts: number[] }>(query);
  return row?.counts ?? [];
}

/** Each of `queries` counts something, and may read `_unblocked`, which `chosen` defines. */
async function countFromUnblocked(tx: Transaction, chosen: SQL, queries: SQL[]): Promise<number[]> {
  if (queries.length === 0) return [];
  const counts = list(queries.map((query) => sql`(select count(*) from (${query}) as _counted)`));
  return countsFrom(tx, sql`with recursive ${chosen} select to_json(array[${counts}]) as counts`);
}

/** The policy's own keep rules and then its table's, in the order of the rule's `keep`. */
export const writtenKeeps = ({ policy, graph, table }: Rule): Keep[] => [
  ...policy.keep,
  ...graph.keeps.flatMap((each) => (overlaps(each.table, table) && each.source?.written) || []),
];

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

/** What `plan` has counted of a rule's families so far. */
export interface Impact {
  /** By each link's number. */
  rows: Record<string, number>;
  /** The same, for the rows that also refer to somebody else. */
  shared?: Record<string, number>;
  /** By each outside step's place in the rule. */
  resources: Record<string, number>;
  largest?: Census["largest"];
}

export async function countFamilies(
  tx: Transaction,
  groupSet: GroupSet,
  chosen = unblocked(groupSet),
): Promise<Pick<Impact, "rows" | "largest">> {
  const steps = groupSet.steps.filter(isDatabaseStep);
  const { rows, largest } = await takeCensus(tx, groupSet, steps, chosen);
  for (const { related, family } of steps) {
    const written = family?.links.find(({ effect }) => effect === "write");
    if (related && written)
      [rows[written.number] = 0] = await countFromUnblocked(tx, chosen, [toUpdate(groupSet, related)]);
  }
  return { rows, largest };
}

/** The links that lead to rows, each by a shortest way from the policy's table, and the largest branches first. */
export function treeOf(rule: Rule, { rows, resources, shared = {} }: Impact): Relative[] {
  const rowsBy = (link: Link): number => rows[link.number] ?? 0;
  const places = placesOf(
    linksOf(rule).filter((link) => !restricts(link)),
    (link) => rowsBy(link) > 0,
  );
  const unshown = new Set(rule.steps.filter(isOutsideStep));
  function under(number: number): Relative[] {
    const branches = (places.get(number) ?? []).flatMap((link) => {
      const count = rowsBy(link);
      const naming = [...unshown].filter(({ below }) => count > 0 && below?.via.includes(link.number));
      for (const step of naming) unshown.delete(step);
      const below = under(link.number);
      const relative = {
        table: displayName(link.child),
        effect: effectOf(link),
        rows: count,
        by: link.key?.name,
        ...(shared[link.number] && { shared: shared[link.number] }),
      };
      return count > 0 || below.length > 0
        ? [{ ...relative, resources: resourcesOf(rule, resources, naming), below }]
        : [];
    });
    return branches.sort((a, b) => rowsIn([b]) - rowsIn([a]));
  }
  return under(0);
}

/** The links to show under each, by its number. A link with no rows takes only those that no other leads to. */
function placesOf(links: Link[], hasRows: (link: Link) => boolean): Map<number, Link[]> {
  const places = new Map<number, Link[]>();
  const [full, empty] = [[0], [] as number[]];
  let unplaced = links;
  for (let number = full.shift(); number !== undefined; number = full.shift() ?? empty.shift()) {
    const cause = number;
    const next = unplaced.filter(({ causes }) => causes.includes(cause));
    unplaced = unplaced.filter(({ causes }) => !causes.includes(cause));
    places.set(cause, next);
    for (const link of next) (hasRows(link) ? full : empty).push(link.number);
  }
  return places;
}

export const reachedOf = (rule: Rule, { rows }: Impact): Reached[] =>
  addUp(
    "rows",
    linksOf(rule)
      .filter((link) => !restricts(link))
      .map((link) => ({
        table: displayName(link.child),
        effect: effectOf(link),
        rows: rows[link.number] ?? 0,
      })),
  );

export const resourcesOf = (
  { steps }: Rule,
  counts: Impact["resources"],
  some = steps.filter(isOutsideStep),
): ResourceCount[] =>
  addUp(
    "count",
    some.map((step) => ({
      kind: step.service.noun,
      count: counts[steps.indexOf(step)] ?? 0,
      ...(step.waits && { waits: true as const }),
    })),
  );

function effectOf({ on, effect }: Link): Reached["effect"] {
  if (on === "update") return "update";
  return effect === "set null" || effect === "set default" ? effect : "delete";
}

function toUpdate(groupSet: GroupSet, related: RelatedWrite): SQL {
  const { from, alias, on } = related.join;
  return sql`select distinct ${column(alias, "tableoid")}, ${column(alias, "ctid")}
    from ${rowsOf(groupSet.rule.table, UNBLOCKED)} join ${from} on ${on} where ${isToWrite(groupSet, related)}`;
}

export async function countResources(
  tx: Transaction,
  groupSet: GroupSet,
  chosen = unblocked(groupSet),
): Promise<Impact["resources"]> {
  const steps = groupSet.steps.filter(isOutsideStep);
  const queries = steps.map(
    (step) => sql`select distinct container, name from ${referencesQuery(step, UNBLOCKED)}`,
  );
  const counts = await countFromUnblocked(tx, chosen, queries);
  return Object.fromEntries(
    steps.map((step, index) => [groupSet.rule.steps.indexOf(step), counts[index] ?? 0]),
  );
}
