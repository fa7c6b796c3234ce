import { type SQL, sql } from "drizzle-orm";
import {
  displayName,
  type ForeignKey,
  type KeyAction,
  overlaps,
  type Table,
} from "../../postgres/catalog/catalog.ts";
import { all, only, qualified } from "../../postgres/sql.ts";
import { filtered, matching } from "../join.ts";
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

export const parentOf = (link: Link): SQL =>
  filtered(coveredBy(link, link.parent), "_parent", link.parentFilter);

/** Joins `_child` to `_parent`. A row is not related to itself. */
export function linkMatches({ key, pairs, child, parent, effect }: Link): SQL {
  const mayBeSame = !key && effect === "with" && overlaps(child, parent);
  return all([
    matching(pairs, "_child", "_parent"),
    mayBeSame ? sql`(_child.tableoid, _child.ctid) <> (_parent.tableoid, _parent.ctid)` : undefined,
  ]);
}

const DELETED_FROM = "table ";

/** The name under which a run counts the rows that it deletes from another table, and the guard budgets them. */
export const deletedFrom = (table: Table): string => DELETED_FROM + displayName(table);

export const tableCountedAs = (count: string): string | undefined =>
  count.startsWith(DELETED_FROM) ? count.slice(DELETED_FROM.length) : undefined;
