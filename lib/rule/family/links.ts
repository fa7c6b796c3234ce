import { type SQL, sql } from "drizzle-orm";
import { type ForeignKey, type KeyAction, overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import { aliased, all, any, only, qualified } from "../../postgres/sql.ts";
import { filtered, matching } from "../pairs.ts";

import type { Pair } from "../rule.ts";

/** A way from rows that a statement deletes or overwrites to other rows: a foreign key, a `belongsTo` or `related`. */
export interface Link {
  /** Unique within a rule. In SQL, 0 stands for the family's own rows. */
  number: number;
  /** The place of its step among the database steps. */
  stage: number;
  /** The numbers of the links whose rows bring it into play. */
  causes: number[];
  /** Absent from the link to an action's `related` rows. */
  key?: ForeignKey;
  /** The table being changed when it comes into play. */
  from: Table;
  /** The table that the key names: `from`, or one of its ancestors or partitions. */
  parent: Table;
  child: Table;
  pairs: Pair[];
  /** Which rows count on each side, with only that table in scope. */
  filter?: SQL;
  parentFilter?: SQL;
  /** The names in those two. */
  filterNames: string[];
  on: "delete" | "update";
  /** `with` and `write`: the engine does it itself. `follow`: the children take the parent's new values. */
  effect: KeyAction | "with" | "write" | "follow";
  /** The child's columns that it overwrites. */
  writes: string[];
  /** A child can have several parents by it, and is left while one of them survives. */
  isShareable?: boolean;
  /** It leads up, to a row that the family refers to. These are all the ways in which a row of `parent` can refer to that. */
  referrers?: Pair[][];
  /** Where `with: all` follows it and could come to somebody else's row: the child's keys into the policy's table. */
  owners?: OwnerKey[];
}

export interface OwnerKey {
  key: ForeignKey;
  parent: Table;
  /** None of its columns can be null. */
  isFirm: boolean;
}

/** Some rows of `root`, and all that one step reaches from them. */
export interface Family {
  root: Table;
  links: Link[];
}

export const deletes = ({ effect }: Link): boolean => effect === "cascade" || effect === "with";

/** No foreign key makes a row wait that is about to join the family this way, as a new child or by matching a `where`. */
export const isLoose = (link: Link): boolean => deletes(link) && !link.key?.enforced;

export const restricts = ({ effect }: Link): boolean => effect === "restrict";

export const numbersOf = (links: Link[]): number[] => links.map(({ number }) => number);

export const refersTo = (key: ForeignKey, columns: string[]): boolean =>
  key.parentColumns.some((name) => columns.includes(name));

/** `wanted`, and all the links on the way to them, in the order of `links`. */
export function towards(links: Link[], wanted: Link[]): Link[] {
  const byNumber = new Map(links.map((link) => [link.number, link]));
  const found = new Set(numbersOf(wanted));
  for (const number of found) for (const cause of byNumber.get(number)?.causes ?? []) found.add(cause);
  return links.filter(({ number }) => found.has(number));
}

/** The links that lead on from `top`'s rows, which become the family's own. */
export function below(links: Link[], top: Link): Link[] {
  const found = new Set([top.number]);
  const reached = new Set<Link>();
  for (const number of found) {
    for (const link of links.filter(({ causes }) => causes.includes(number))) {
      found.add(link.number);
      reached.add(link);
    }
  }
  const numbers = numbersOf([...reached]);
  return links
    .filter((link) => reached.has(link))
    .map((link) => ({
      ...link,
      causes: [
        ...(link.causes.includes(top.number) ? [0] : []),
        ...link.causes.filter((cause) => numbers.includes(cause)),
      ],
    }));
}

/** Each after its causes. Undefined where they form a circle. */
export function inOrder(links: Link[]): Link[] | undefined {
  const done = new Set([0]);
  const ordered: Link[] = [];
  while (ordered.length < links.length) {
    const ready = links.filter(
      ({ number, causes }) => !done.has(number) && causes.every((cause) => done.has(cause)),
    );
    if (ready.length === 0) return undefined;
    for (const link of ready) done.add(link.number);
    ordered.push(...ready);
  }
  return ordered;
}

/** The rows that a link covers. A foreign key leaves out inheritance children. */
export const coveredBy = ({ key }: Link, table: Table): SQL =>
  key && !key.declared ? only(table) : qualified(table);

export const childOf = (link: Link): SQL => filtered(coveredBy(link, link.child), "_child", link.filter);

export const parentOf = (link: Link, alias = "_parent"): SQL =>
  filtered(coveredBy(link, link.parent), alias, link.parentFilter);

/** The row `child` has no parent by this link but those, as `_sharer`, of which `goes` is true. */
export const hasOnlyParents = (link: Link, child: string, goes: SQL): SQL =>
  sql`not exists (select from ${link.referrers && link.referrers.length > 1 ? aliased(link.parent, "_sharer") : parentOf(link, "_sharer")} where ${any((link.referrers ?? [link.pairs]).map((pairs) => matching(pairs, child, "_sharer")))} and not ${goes})`;

/** Joins `_child` to `_parent`. A row is not related to itself. */
export function linkMatches({ key, pairs, child, parent, effect }: Link): SQL {
  const mayBeSame = !key && effect === "with" && overlaps(child, parent);
  return all([
    matching(pairs, "_child", "_parent"),
    mayBeSame ? sql`(_child.tableoid, _child.ctid) <> (_parent.tableoid, _parent.ctid)` : undefined,
  ]);
}

/** What a delete is about to take. */
export interface Doomed {
  /** By table oid, not counting the claimed rows. */
  rows: Record<string, number>;
  /** For each link that no foreign key enforces: the values that its children refer to, as a JSON array of arrays. */
  parents: { link: Link; values: string }[];
}
