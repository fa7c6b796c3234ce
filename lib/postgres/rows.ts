import { type SQL, sql } from "drizzle-orm";
import { halves } from "../core/lists.ts";
import type { Table } from "./catalog/catalog.ts";
import { columnsNamed } from "./catalog/catalog.ts";
import type { Transaction } from "./client/database.ts";
import { aliased, all, cast, column, constant, list, name, texts } from "./sql.ts";

/** Where one version of a row lies. A `ctid` alone is unique only within a leaf table. */
export interface Address {
  oid: string;
  tid: string;
}

/** The values of the `groupBy` columns, as text. */
export type GroupValues = (string | null)[];

/** A row between transactions. Finding it proved nothing: a batch tests it again. */
export interface Candidate {
  /** Its identity, as a JSON array of text. */
  key: string;
  group: GroupValues;
  /** A place to look for it. Another row may lie there by now. */
  seenAt?: Address;
  /** The same in neighbours that block each other, and so can go only together. */
  cycle?: string;
}

/** Cuts rows into runs of `size`, each made longer where it would end within a cycle. */
export function runsOf<Row extends Candidate>(rows: Row[], size: number): Row[][] {
  const runs: Row[][] = [];
  for (let start = 0, end = 0; start < rows.length; start = end) {
    end = Math.min(start + Math.max(1, size), rows.length);
    while (rows[end]?.cycle !== undefined && rows[end]?.cycle === rows[end - 1]?.cycle) end++;
    runs.push(rows.slice(start, end));
  }
  return runs;
}

/** For finding the row to blame. One row, or one cycle, has no halves. */
export function halvesOf<Row extends Candidate>(rows: Row[]): Row[][] {
  return halves(runsOf(rows, 1)).map((half) => half.flat());
}

export interface Term {
  value: SQL;
  type: string;
}

/** What tells a table's rows apart: its key, or else their addresses. */
export function identity(table: Table, alias: string = table.name): Term[] {
  const leaf = { value: column(alias, "tableoid"), type: "oid" };
  if (table.key.length === 0) return [leaf, { value: column(alias, "ctid"), type: "tid" }];
  const key = columnsNamed(table, table.key).map((each) => ({
    value: column(alias, each.name),
    type: each.type,
  }));
  // An inheritance child may repeat its parent's keys.
  return table.descendants.length > 0 && !table.partitioned ? [...key, leaf] : key;
}

export const asTexts = (values: SQL[]): SQL =>
  sql`to_json(array[${list(values.map((value) => sql`${value}::text`))}]::text[])`;

/** A moment is written in UTC, so that a key is the same text whichever zone the transaction is in. */
export const termAsText = ({ value, type }: Term): SQL =>
  type === "timestamp with time zone"
    ? sql`regexp_replace((${value} at time zone 'UTC')::text, '(\\d)( BC)?$', '\\1+00\\2')`
    : value;

export const keyOf = (table: Table, alias?: string): SQL =>
  sql`${asTexts(identity(table, alias).map(termAsText))}::text`;

export const addressOf = (alias: string): SQL =>
  sql`${column(alias, "tableoid")}::text as oid, ${column(alias, "ctid")}::text as tid`;

/** A key as an operator reads it: `id = 17`. */
export function describeKey(table: Pick<Table, "key">, key: string): string {
  const parts: string[] = JSON.parse(key);
  if (table.key.length === 0) return `ctid ${parts.at(-1)}`;
  return table.key.map((part, index) => `${part} = ${parts[index]}`).join(", ");
}

const keyParts = (table: Table, key = sql`_keys._key`): SQL =>
  list(identity(table).map(({ type }, index) => cast(sql`(${key}::json ->> ${sql.raw(`${index}`)})`, type)));

const identityOf = (table: Table, alias?: string): SQL =>
  list(identity(table, alias).map(({ value }) => value));

/** `key` is text, as `keyOf` gives it. */
export const hasKey = (table: Table, key: SQL): SQL =>
  sql`(${identityOf(table)}) = (${keyParts(table, key)})`;

export const hasKeyIn = (table: Table, keys: string[], alias?: string): SQL =>
  sql`(${identityOf(table, alias)}) in (select ${keyParts(table)} from unnest(${texts(keys)}) as _keys (_key))`;

/** The candidates, wherever the statement that reads this finds them. */
export const rowSetByKey = (table: Table, rows: Pick<Candidate, "key">[]): RowSet =>
  asRowSet(sql`select _keys._root, ${column(table.name, "tableoid")}, ${column(table.name, "ctid")}
    from ${keysOf(rows)} join ${aliased(table)} on (${identityOf(table)}) = (${keyParts(table)})`);

export const asRowSet = (rows: SQL): RowSet => ({ relation: sql`(${rows}) as _batch (_root, _oid, _tid)` });

/** Rows handed to a statement, as `_batch (_oid, _tid, _root)`. `_root` numbers them from 1. */
export interface RowSet {
  relation: SQL;
  /** Their ctids as one array, for a TID scan with no join. */
  tids?: SQL;
}

/** From two arrays as PostgreSQL writes them. */
export function rowSetFrom(oids: string, ctids: string): RowSet {
  const tids = sql`${ctids}::tid[]`;
  return {
    relation: sql`unnest(${oids}::oid[], ${tids}) with ordinality as _batch (_oid, _tid, _root)`,
    tids,
  };
}

export const rowSetOf = (rows: Address[]): RowSet =>
  rowSetFrom(`{${rows.map(({ oid }) => oid).join()}}`, `{${rows.map(({ tid }) => `"${tid}"`).join()}}`);

export const isAt = (alias: string, relation: string): SQL =>
  sql`${column(alias, "ctid")} = ${name(relation)}._tid and ${column(alias, "tableoid")} = ${name(relation)}._oid`;

/** The rows joined to its table. */
export const rowsOf = (table: Table, rowSet: RowSet, alias: string = table.name): SQL =>
  sql`${rowSet.relation}\njoin ${aliased(table, alias)} on ${isAt(alias, "_batch")}`;

/** The same rows as a condition, with no join where the table has a single leaf. */
export function isAmong(table: Table, rowSet: RowSet): SQL {
  const onTids = rowSet.tids && sql`${column(table.name, "ctid")} = any(${rowSet.tids})`;
  if (onTids && table.descendants.length === 0) {
    return sql`${onTids} and ${column(table.name, "tableoid")} = ${sql.raw(table.oid)}::oid`;
  }
  const address = list([column(table.name, "tableoid"), column(table.name, "ctid")]);
  return all([onTids, sql`(${address}) in (select _oid, _tid from ${rowSet.relation})`]);
}

/** The row is among those of a query for `(_oid, _tid)`. The array keeps the planner from reading the table. */
export function isAtAny(table: Table, addresses: SQL): SQL {
  const onTids = sql`${column(table.name, "ctid")} = any(array(select _tid from (${addresses}) as _addresses))`;
  const address = list([column(table.name, "tableoid"), column(table.name, "ctid")]);
  return table.descendants.length > 0 ? sql`${onTids} and ((${address}) in (${addresses})) is true` : onTids;
}

/** The keys of a given rows, as `_keys (_key, _root)`. */
export const keysOf = (rows: Pick<Candidate, "key">[]): SQL =>
  sql`unnest(${texts(rows.map(({ key }) => key))}) with ordinality as _keys (_key, _root)`;

/** `from` is a from list, with its `where` if it has one. */
export async function countRows(tx: Transaction, from: SQL): Promise<number> {
  const [counted] = await tx.rows<{ rows: number }>(sql`select count(*) as rows from ${from}`);
  return counted?.rows ?? 0;
}

/** Runs a query that returns `_root`s, and gives the rows that it did not name. */
export async function without<T>(tx: Transaction, rows: T[], roots: SQL): Promise<T[]> {
  const named = new Set((await tx.rows<{ _root: number }>(roots)).map(({ _root }) => _root));
  return named.size === 0 ? rows : rows.filter((_, index) => !named.has(index + 1));
}

/** Without `to`, up to the table's end. The same pages of every partition count. */
export interface Pages {
  from: number;
  to?: number;
}

export function inPages(table: Pick<Table, "name">, { from, to }: Pages): SQL {
  const tid = column(table.name, "ctid");
  const start = (page: number): SQL => constant(`(${page},0)`, "tid");
  return all([sql`${tid} >= ${start(from)}`, to === undefined ? undefined : sql`${tid} < ${start(to)}`]);
}
