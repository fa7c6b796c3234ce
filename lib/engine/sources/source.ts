import { type SQL, sql } from "drizzle-orm";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { type Address, addressOf, type Candidate, keyOf } from "../../postgres/rows.ts";
import type { Group } from "../../rule/groups.ts";
import { groupNumber, sourceOf } from "../../rule/predicate.ts";
import type { GroupSet, Rule } from "../../rule/rule.ts";
import type { Slice } from "../../state/types.ts";

/** A way of finding rows. It locks nothing and proves nothing: a batch tests each row again. */
export interface Source<Own extends Slice> {
  /** Cuts the rows of these groups into slices, one for each job. */
  split(tx: Transaction, rule: Rule, groups: Group[], region?: Region): Promise<Own[]>;
  /** Which rows, for an operator. */
  label(rule: Rule, slice: Own): string;
  /** The first piece of a slice, of about `rows` rows of the table. `rest` is what is left after it. */
  next(
    database: Database,
    rule: Rule,
    slice: Own,
    rows: number,
  ): Promise<(Piece & { rest?: Own }) | undefined>;
  /** The slice cut in two, if `stop` lies in it. That is where an earlier run met its deadline. */
  cut?(slice: Own, stop: Own): { before: Own[]; after: Own } | undefined;
}

/** The part of a table that is worth searching, where that is not all of it, and about how many rows it has. */
export interface Region {
  among?: SQL;
  rows: number;
}

/** What is swept or searched at once: some pages, some groups, some keys, or the table from its oldest row on. */
export interface Piece {
  groups: Group[];

  /** Where its rows lie, if it is less than its groups. */
  within?: SQL;
  /** About how many of the table's rows it has, whether or not they match. Absent where it must not be swept. */
  size?: number;
  /** Its matching rows, or as many as one search takes. `after` is the last row of the search before. */
  search(tx: Transaction, groupSet: GroupSet, after?: Found): Promise<{ rows: Found[]; hasMore: boolean }>;

  /** How much of the slice it is, from 0 to 1. */
  share: number;
}

export interface Found extends Candidate {
  /** Its place in the order of the search. */
  position?: string[];
  /** What is left of the slice once it is done, where a slice can say that. */
  rest?: Slice;
}

/** How many rows one search returns. It bounds a worker's memory. */
export const ROWS_PER_SEARCH = 10_000;

/** `more` follows the select list, as in `, x as position`, and `rest` follows `where`. */
export async function findRows(
  tx: Transaction,
  groupSet: GroupSet,
  rest: SQL,
  more = sql``,
): Promise<Found[]> {
  const { table } = groupSet.rule;
  const found = await tx.rows<Address & { key: string; n: number; position?: string[] }>(sql`
    select ${keyOf(table)} as key, ${addressOf(table.name)}, ${groupNumber(groupSet)} as n ${more}
    from ${sourceOf(groupSet)} where ${rest}`);
  return found.map(({ key, n, oid, tid, position }) => ({
    key,
    group: groupSet.groups[n - 1]?.values ?? [],
    seenAt: { oid, tid },
    position,
  }));
}

export const andOthers = (first: string | undefined, count: number): string =>
  `${first?.slice(0, 200)}${count > 1 ? ` and ${count - 1} more` : ""}`;
