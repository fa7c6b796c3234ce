import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { addCounts } from "../../core/lists.ts";
import { hasSubquery, namesIn, sqlIn } from "../../policy/values/fragment.ts";
import { isOwnWrite } from "../../postgres/account.ts";
import type { TableName } from "../../postgres/catalog/catalog.ts";
import { overlaps } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { checkConstraints } from "../../postgres/client/database.ts";
import { asTexts, isAtAny } from "../../postgres/rows.ts";
import { aliased, all, cast, integer, list, qualified } from "../../postgres/sql.ts";
import { findColumn } from "../binder.ts";
import type { Claimed } from "../claimed.ts";
import { matching, mayMatchSeveral, sideOf } from "../pairs.ts";
import type { GroupSet, Rule } from "../rule.ts";
import { decidingJoins, isOutsideStep, linksOf, relatedJoin, wholeRule } from "../rule.ts";
import { anyKeeps, keepsOn } from "./graph.ts";
import { keptSites } from "./kept.ts";
import type { Doomed, Family, Link } from "./links.ts";
import { childOf, deletes, isLoose } from "./links.ts";
import { parentsIn, reachOnce } from "./reach.ts";

/*
 * A trigger can keep a child from going, delete a row that is kept, or write a new child for the row that is being deleted.
 * Where one could, the family is locked and counted before the delete, so that the batch can tell what the triggers did.
 */

export function isWatched(groupSet: GroupSet): boolean {
  const links = linksOf(groupSet).filter(deletes);
  if (links.some(({ from, child }) => from.hasDisabledKeys || child.intercepts.delete)) return true;
  return (
    hasTriggers(groupSet.rule) &&
    (links.some(isLoose) ||
      keptSites(groupSet).some((site) => site.links.some(deletes)) ||
      groupSet.steps.some((step) => isOutsideStep(step) && step.below))
  );
}

export const hasTriggers = ({ tables }: Rule): boolean => tables.some((table) => table.hasTriggers);

export async function readDoomed({ tx, rows }: Claimed, family: Family, takesRoot: boolean): Promise<Doomed> {
  const links = family.links.filter(deletes);
  if (links.length === 0) return { rows: {}, parents: [] };
  const loose = links.filter(
    (link) =>
      isLoose(link) &&
      !link.referrers &&
      !overlaps(link.child, family.root) &&
      !mayMatchSeveral(link.child, link.pairs),
  );
  const valuesOf = (link: Link): SQL => {
    const values = asTexts(link.pairs.map(({ ours, oursAs }) => sideOf("_parent", ours, oursAs)));
    return sql`(select coalesce(json_agg(${values}), '[]')::text from _reach ${parentsIn(link, "_reach")})`;
  };
  const [found] = await tx.rows<{ byLink: Record<number, number> | null; values: string[] }>(sql`
    with recursive ${reachOnce(links, rows)}
    select to_json(array[${list(loose.map(valuesOf))}]::text[]) as values,
      (select json_object_agg(_link, _rows) from (
        select _link, count(*) as _rows from (
          select distinct on (_oid, _tid) _link from _reach ${takesRoot ? sql`` : sql`where _link > 0`}
          order by _oid, _tid, _link) as _once
        group by _link) as _links) as "byLink"`);
  return {
    rows: addCounts(...links.map(({ number, child }) => ({ [child.oid]: found?.byLink?.[number] ?? 0 }))),
    parents: loose.map((link, index) => ({ link, values: found?.values[index] ?? "[]" })),
  };
}

/**
 * Deletes the children that this transaction's own triggers wrote for rows which it has deleted, such as a last entry in a
 * history table. Returns how many, by table oid.
 */
export async function deleteAfterthoughts(
  tx: Transaction,
  groupSet: GroupSet,
  parents: Doomed["parents"],
): Promise<Record<string, number>> {
  const { keeps, retained } = groupSet.rule.graph;
  if (parents.length > 0) await checkConstraints(tx);
  const deleted = parents.map(async ({ link, values }) => {
    const { child, parent, pairs, filter } = link;
    const theirs = pairs.map(({ theirs, theirsAs }) => sideOf(child.name, theirs, theirsAs));
    const ours = pairs.map(({ ours, oursAs }, index) =>
      cast(sql`(_values ->> ${integer(index)})`, oursAs ?? findColumn(parent, ours).type),
    );
    const children = all([
      sql`(${list(theirs)}) in (select ${list(ours)} from json_array_elements(${values}::json) as _values)`,
      filter,
      sql`not ${anyKeeps(keepsOn([...keeps, ...retained], child))}`,
      ...linksOf(groupSet)
        .filter((below) => below.from === child && below.key?.enforced && below.key.onDelete === "restrict")
        .map(
          (below) =>
            sql`not exists (select from ${childOf(below)} where ${matching(below.pairs, "_child", child.name)})`,
        ),
    ]);
    const count = await tx.affect(sql`
      with _left (_oid, _tid, _xmin) as materialized (select tableoid, ctid, xmin from ${aliased(child)} where ${children})
      delete from ${qualified(child)} where ${isAtAny(child, sql`select _oid, _tid from _left where ${isOwnWrite(sql`_xmin`)}`)}`);
    return { [child.oid]: count };
  });
  return addCounts(...(await Promise.all(deleted)));
}

/** The tables in which a protection or a child can be written without a lock on any row of ours. */
export function keylessTables(rule: Rule): (TableName & { descendants?: string[] })[] {
  const whole = wholeRule(rule);
  if (rule.orphans) return rule.tables;
  const joins = [
    ...decidingJoins(rule),
    ...keptSites(whole).flatMap((site) => site.joins),
    ...rule.steps.flatMap((step) => relatedJoin(step) ?? []),
  ];
  const keeps = [
    ...rule.policy.keep,
    ...rule.graph.keeps.flatMap(({ table, source }) =>
      source && rule.tables.some((each) => overlaps(each, table)) ? source.written : [],
    ),
  ];
  const subqueries = sqlIn([{ where: rule.policy.where }, rule.policy.whereRelated, keeps])
    .filter(hasSubquery)
    .flatMap(namesIn);
  return [
    ...joins.filter(({ key }) => !key?.enforced).map(({ table }) => table),
    ...rule.tables.filter(({ hasDisabledKeys }) => hasDisabledKeys),
    ...linksOf(whole)
      .filter(({ key }) => key && !key.enforced)
      .map(({ child }) => child),
    ...(subqueries.length > 0 ? rule.catalog.names : []).filter(
      ({ oid, name }) => oid !== rule.table.oid && subqueries.includes(name),
    ),
  ];
}
