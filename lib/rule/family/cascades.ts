import { type SQL, sql } from "drizzle-orm";
import { overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import { list, qualified } from "../../postgres/sql.ts";
import { areEqualities } from "../pairs.ts";
import { decidingJoins, type GroupSet, type Join, linksOf } from "../rule.ts";
import { childOf, deletes, type Link, linkMatches } from "./links.ts";
import type { Lock } from "./locks.ts";
import { keylessTables } from "./watch.ts";

/*
 * Where every row that could protect one of ours goes with it by PostgreSQL's own cascade, a sweep can delete first and
 * check afterwards. The same statement locks the children that its snapshot has, and finds each unchanged. Then the server's
 * counters show that just that many rows of their table were deleted and none was written, so no child had been added.
 * If either fails, the sweep is rolled back.
 */

/** The cascades to check. Undefined where some row that decides lies elsewhere, and has to be locked beforehand. */
export function decidingCascades(groupSet: GroupSet, locks: Lock[]): Link[] | undefined {
  const { rule } = groupSet;
  const deleting = linksOf(groupSet).filter(deletes);
  // A foreign key leaves out inheritance children.
  const isCovered = (table: Table): boolean => table.partitioned || table.descendants.length === 0;

  function cascadeOver({ table, pairs, isUpward }: Join): Link[] {
    // The counters cannot tell two ways into one table apart.
    const [link, another] = deleting.filter(({ child }) => overlaps(child, table));
    if (!link || another || isUpward || overlaps(table, rule.table) || table.intercepts.delete) return [];
    const takesAll =
      link.effect === "cascade" &&
      link.parent === rule.table &&
      link.child === table &&
      link.pairs.every((its) => pairs.some(({ theirs, ours }) => theirs === its.theirs && ours === its.ours));
    return takesAll && areEqualities(pairs) && isCovered(table) ? [link] : [];
  }

  const joins = decidingJoins(rule);
  const cascades = joins.flatMap(cascadeOver);
  const isEnough =
    joins.length > 0 &&
    cascades.length === joins.length &&
    locks.length === joins.length &&
    keylessTables(rule).length === 0 &&
    isCovered(rule.table) &&
    !rule.above;
  return isEnough ? [...new Set(cascades)] : undefined;
}

/** Locks the children of the deleted `rows`. It is a JSON array with their number for each cascade, or null if one is busy, changed or gone. */
export function countUnchanged(cascades: Link[], rows: SQL): SQL {
  const counts = cascades.map(
    (link) => sql`(
      select case when count(*) = count(*) filter (where _child.ctid = (
        select ctid from ${qualified(link.child)} where ctid = _child.ctid and tableoid = _child.tableoid for share skip locked))
      then count(distinct (_child.tableoid, _child.ctid)) end
      from ${rows} as _parent join ${childOf(link)} on ${linkMatches(link)})`,
  );
  return sql`to_json(array[${list(counts)}]::bigint[])`;
}
