import { type SQL, sql } from "drizzle-orm";
import type { Table } from "./catalog.ts";
import type { Cohort } from "./cohort.ts";
import type { Transaction } from "./database.ts";
import { groupColumns } from "./groups.ts";
import { groupNumber, matches, matchesWithin, sourceOf } from "./predicate.ts";
import { addressOf, asTexts, hasKeyIn, identity, keyOf, type Row, type Term } from "./rows.ts";
import { type Rule, soleTiming } from "./rule.ts";
import { aliased, all, cast, column, constant, integer, list, text } from "./sql.ts";

/* Finding rows locks nothing and proves nothing: a batch tests each of them again. */

/** Without `to`, up to the table's end. The same pages of every partition count. */
export interface Pages {
  from: number;
  to?: number;
}

export function inPages(table: Table, { from, to }: Pages): SQL {
  const tid = column(table.name, "ctid");
  const start = (page: number): SQL => constant(`(${page},0)`, "tid");
  return all([sql`${tid} >= ${start(from)}`, to === undefined ? undefined : sql`${tid} < ${start(to)}`]);
}

type Found = Omit<Row, "group"> & { n: number };

const foundColumns = (cohort: Cohort): SQL =>
  sql`${keyOf(cohort.rule.table)} as key, ${addressOf(cohort.rule.table.name)}, ${groupNumber(cohort)} as n`;

const inGroup = <T extends Found>({ groups }: Cohort, row: T): T & Row =>
  Object.assign(row, { group: groups[row.n - 1]?.values ?? [] });

export async function findInPages(tx: Transaction, cohort: Cohort, pages: Pages): Promise<Row[]> {
  const found = await tx.rows<Found>(sql`
    select ${foundColumns(cohort)} from ${sourceOf(cohort)}
    where ${matchesWithin(cohort, inPages(cohort.rule.table, pages))}`);
  return found.map((row) => inGroup(cohort, row));
}

export interface OrderedRow extends Row {
  /** Its place in the order: the next search can start after it. */
  position: string[];
}

/**
 * Group by group, oldest first. A row's rank depends only on newer rows, so in this order acting on one
 * never changes the fate of the next, and the outcome is the same at any batch size.
 */
function orderOf(cohort: Cohort): Term[] {
  const { rule } = cohort;
  const dated = rule.age && { value: sql`coalesce(${rule.age.moment}, '-infinity')`, type: "timestamptz" };
  const time = soleTiming(rule) ?? dated;
  const group = cohort.groups.length > 1 ? [{ value: groupNumber(cohort), type: "bigint" }] : [];
  return [...group, ...(time ? [time] : []), ...identity(rule.table)];
}

export async function findOldest(
  tx: Transaction,
  cohort: Cohort,
  limit: number,
  after?: string[],
): Promise<OrderedRow[]> {
  const order = orderOf(cohort);
  const values = order.map(({ value }) => value);
  const start =
    after && order.map(({ type }, index) => sql`(select ${cast(text(after[index] ?? null), type)})`);
  const found = await tx.rows<Found & { position: string[] }>(sql`
    select ${foundColumns(cohort)}, ${asTexts(values)} as position from ${sourceOf(cohort)}
    where ${all([matches(cohort), start && sql`(${list(values)}) > (${list(start)})`])}
    order by ${list(values)}
    limit ${integer(limit)}`);
  return found.map((row) => inGroup(cohort, row));
}

/** Those of the rows that still exist, whether or not they match. */
export function findByKey(tx: Transaction, rule: Rule, keys: string[]): Promise<Row[]> {
  return tx.rows<Row>(sql`
    select ${keyOf(rule.table)} as key, ${addressOf(rule.table.name)}, ${asTexts(groupColumns(rule))} as group
    from ${aliased(rule.table)}
    where ${hasKeyIn(rule.table, keys)}`);
}
