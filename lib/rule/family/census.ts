import { sql } from "drizzle-orm";
import { addCounts } from "../../core/lists.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { describeKey, isAt, keyOf, type RowSet } from "../../postgres/rows.ts";
import { aliased } from "../../postgres/sql.ts";
import { unblocked } from "../count.ts";
import { type DatabaseStep, type GroupSet, isDatabaseStep, linksOf, removesRows } from "../rule.ts";
import type { Link } from "./links.ts";
import { deletes, numbersOf, restricts } from "./links.ts";
import { reachOnce, viaAny } from "./reach.ts";

/** For a query that follows `unblocked`. */
export const UNBLOCKED: RowSet = { relation: sql`_unblocked as _batch` };

/** What steps reach from all the rows that they would act on. */
export interface Census {
  /** By the link's number. A row that several links lead to counts once, and as deleted if any deletes it. */
  rows: Record<number, number>;
  /** The row with whom the most others are deleted. */
  largest?: { key: string; rows: number };
}

/** `chosen` defines `_unblocked`, the rows to start from. */
export async function takeCensus(
  tx: Transaction,
  groupSet: GroupSet,
  steps: DatabaseStep[],
  chosen = unblocked(groupSet),
): Promise<Census> {
  const { table } = groupSet.rule;
  const links = linksOf({ steps })
    .filter((link) => !restricts(link))
    .map((link) => (isCleared(groupSet, link) ? { ...link, causes: link.causes.filter(Boolean) } : link));
  if (links.length === 0) return { rows: {} };
  const deleting = numbersOf(links.filter(deletes));
  const isDeleted = viaAny("_reach", removesRows({ steps }) ? [0, ...deleting] : deleting);
  const [found] = await tx.rows<{
    rows: Census["rows"] | null;
    largest: Required<Census>["largest"] | null;
  }>(sql`
    with recursive ${chosen}
    select * from (with recursive ${reachOnce(links, UNBLOCKED)} select
      (select json_object_agg(_link, _rows) from (
        select _link, count(*) as _rows from (
          select distinct on (_oid, _tid) _link from _reach where _link > 0 or ${isDeleted}
          order by _oid, _tid, ${isDeleted} is not true, _link) as _once
        group by _link) as _links) as rows,
      (select json_build_object('key', ${keyOf(table)}, 'rows', _rows) from (
          select _root, count(*) as _rows from _reach where ${viaAny("_reach", deleting)} group by 1 order by 2 desc, 1 limit 1) as _most
        join _unblocked using (_root) join ${aliased(table)} on ${isAt(table.name, "_unblocked")}) as largest) as _census`);
  const largest = found?.largest ?? undefined;
  return {
    rows: found?.rows ?? {},
    largest: largest && { ...largest, key: describeKey(table, largest.key) },
  };
}

/** An earlier `set` has taken away every row that hangs on the policy's own by this link. */
const isCleared = (groupSet: GroupSet, { stage, child, pairs }: Link): boolean =>
  groupSet.steps.filter(isDatabaseStep).some(({ related, writes = {}, action, family }) => {
    const isSameWay =
      related?.join.table === child && JSON.stringify(related.join.pairs) === JSON.stringify(pairs);
    const isEarlier = family?.links.some((own) => own.stage < stage);
    return isSameWay && isEarlier && !action.related?.where && pairs.some(({ theirs }) => writes[theirs]);
  });

/** How many rows each table of the family would lose, by its oid. A table that the role may not read is left to the batches. */
export async function countGuarded(tx: Transaction, groupSet: GroupSet): Promise<Record<string, number>> {
  const { guard } = groupSet.rule;
  const steps = groupSet.steps
    .filter(isDatabaseStep)
    .filter(({ takesAll }) => takesAll || (guard && guard.per === "table"))
    .flatMap((step) =>
      step.family ? { ...step, family: { ...step.family, links: readableDeletes(step.family.links) } } : [],
    );
  const { rows } = await takeCensus(tx, groupSet, steps);
  return addCounts(...linksOf({ steps }).map(({ child, number }) => ({ [child.oid]: rows[number] ?? 0 })));
}

const readableDeletes = (links: Link[]): Link[] =>
  links.filter((link) => deletes(link) && link.child.readable && link.parent.readable);
