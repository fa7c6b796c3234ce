import { type SQL, sql } from "drizzle-orm";
import { overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import { isKept } from "../predicate.ts";
import { type GroupSet, guardedLinksOf, type Join, protections, topOf } from "../rule.ts";
import { deletes, type Link, restricts } from "./links.ts";

/** A keep rule, and the links by which a step could reach the rows that it keeps. */
export interface KeptSite {
  /** The table that `condition` has in scope. */
  table: Table;
  condition: SQL;
  /** Whose rows must stand still while it is tested. */
  joins: Join[];
  links: Link[];
  /** Of a rule of `tables`: why, or else which rows. */
  words?: string;
}

/**
 * The policy's own rules keep rows of its table from being deleted as descendants. Those of `tables` also keep rows
 * from what a foreign key would write. An action's `related` rows are not here: it passes over those that are kept.
 */
export function keptSites(groupSet: GroupSet): KeptSite[] {
  const top = topOf(groupSet.rule)?.groupSet ?? groupSet;
  const { table, keep } = top.rule;
  const { graph } = groupSet.rule;
  const into = (home: Table): Link[] =>
    guardedLinksOf(groupSet).filter(
      (link) => !restricts(link) && link.effect !== "write" && overlaps(link.child, home),
    );
  const sites: KeptSite[] = graph.keeps.map(({ table: home, rule, words }) => ({
    table: home,
    condition: sql`${rule.condition} is true`,
    joins: protections([rule]),
    links: into(home),
    words,
  }));
  for (const { table: home, rule, words } of graph.retained) {
    const links = into(home).filter(deletes);
    sites.push({ table: home, condition: sql`${rule.condition} is true`, joins: [], links, words });
  }
  if (keep.length > 0)
    sites.push({
      table,
      condition: isKept(top),
      joins: protections(keep),
      links: into(table).filter(deletes),
    });
  return sites.filter(({ links }) => links.length > 0);
}
