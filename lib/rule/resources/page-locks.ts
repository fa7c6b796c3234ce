import { sql } from "drizzle-orm";
import { overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import { asRowSet, rowsOf } from "../../postgres/rows.ts";
import type { Claimed } from "../claimed.ts";
import { keptSites } from "../family/kept.ts";
import { numbersOf } from "../family/links.ts";
import { lockEach, lockedLinks, lockProtections } from "../family/locks.ts";
import type { GroupSet, OutsideStep } from "../rule.ts";
import { isOutsideStep } from "../rule.ts";
import type { Resource } from "./service.ts";
import { namingRows } from "./survivors.ts";

/**
 * For a page of a large family's resources: locks the rows that name them, and each row between those and the policy's.
 * `busy`: some could not be locked. `kept`: a keep rule now applies to one.
 */
export async function lockNaming(
  { tx, rows }: Claimed,
  groupSet: GroupSet,
  step: OutsideStep,
  wanted: Resource[],
): Promise<"busy" | "kept" | undefined> {
  const locked = numbersOf(lockedLinks(groupSet));
  const sources = groupSet.steps.filter(isOutsideStep).flatMap(({ columns }) => columns);
  for (const source of sources.filter(({ store }) => store === step.store)) {
    const { definitions, holder, links } = namingRows(groupSet, source, wanted);
    // A related row that has come to be kept is no longer joined to its owner, though it still hangs on it.
    const isOurs = sql`_id in (select _id from _above join ${rows.relation} using (_oid, _tid)
      union select _id from _naming join ${rows.relation} on (_batch._oid, _batch._tid) = (_owner_oid, _owner_tid))`;
    const path = sql`with recursive ${definitions}, _path as materialized (select distinct 1 as _root, _link, _oid, _tid from _above where ${isOurs})`;
    const tables: [Table, number[]][] = [
      [holder, [0]],
      ...links
        .filter(({ number }) => locked.includes(number))
        .map((link): [Table, number[]] => [link.parent, [link.number]]),
    ];
    if ((await tx.rows(sql`${path} select from (${lockEach(tables, "_path", "_root")}) as _busy`)).length > 0)
      return "busy";

    const onPath = asRowSet(sql`${path} select _root, _oid, _tid from _path`);
    for (const { table, condition, joins } of keptSites(groupSet)) {
      if (!tables.some(([each]) => overlaps(each, table))) continue;
      for (const { query } of lockProtections(joins, (each) => each)) {
        if ((await tx.rows<{ busy: number[] }>(query(onPath)))[0]?.busy.length) return "busy";
      }
      if ((await tx.rows(sql`select from ${rowsOf(table, onPath)} where ${condition} limit 1`)).length > 0)
        return "kept";
    }
  }
  return undefined;
}
