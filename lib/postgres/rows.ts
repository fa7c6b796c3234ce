import { type SQL, sql } from "drizzle-orm";
import { groupBy } from "../lists.ts";
import type { Table } from "./catalog.ts";
import type { Transaction } from "./database.ts";
import { RowFault } from "./failure.ts";
import { aliased, all, cast, column, list, name, texts } from "./sql.ts";

/** Where one version of a row lies. A `ctid` alone is unique only within a leaf table. */
export interface Address {
  oid: string;
  tid: string;
}

/** The values of the `groupBy` columns, as text. */
export type GroupValues = (string | null)[];

export interface Row extends Address {
  /** Its identity, as a JSON array of text. */
  key: string;
  group: GroupValues;
}

export interface Term {
  value: SQL;
  type: string;
}

/** What tells a table's rows apart: its key, or else their addresses. */
export function identity(table: Table, alias: string = table.name): Term[] {
  const leaf = { value: column(alias, "tableoid"), type: "oid" };
  if (table.key.length === 0) return [leaf, { value: column(alias, "ctid"), type: "tid" }];
  const key = table.key
    .flatMap((part) => table.columns.filter((each) => each.name === part))
    .map((each) => ({ value: column(alias, each.name), type: each.type }));
  // An inheritance child may repeat its parent's keys.
  return table.descendants.length > 0 && !table.partitioned ? [...key, leaf] : key;
}

export const asTexts = (values: SQL[]): SQL =>
  sql`to_json(array[${list(values.map((value) => sql`${value}::text`))}]::text[])`;

export const keyOf = (table: Table): SQL => sql`${asTexts(identity(table).map(({ value }) => value))}::text`;

export const addressOf = (alias: string): SQL =>
  sql`${column(alias, "tableoid")}::text as oid, ${column(alias, "ctid")}::text as tid`;

/** A key as an operator reads it: `id = 17`. */
export function describeKey(table: Pick<Table, "key">, key: string): string {
  const parts: string[] = JSON.parse(key);
  if (table.key.length === 0) return `ctid ${parts.at(-1)}`;
  return table.key.map((part, index) => `${part} = ${parts[index]}`).join(", ");
}

export function hasKeyIn(table: Table, keys: string[]): SQL {
  const terms = identity(table);
  return sql`(${list(terms.map(({ value }) => value))}) in (
    select ${list(terms.map(({ type }, index) => cast(sql`(_key::json ->> ${sql.raw(`${index}`)})`, type)))}
    from unnest(${texts(keys)}) as _key)`;
}

/** Rows handed to a statement, as `_seed (_oid, _tid, _root)`. `_root` numbers them from 1. */
export interface Seed {
  relation: SQL;
  /** Their ctids as one array, for a TID scan with no join. */
  tids?: SQL;
}

/** From two arrays as PostgreSQL writes them. */
export function seedFrom(oids: string, ctids: string): Seed {
  const tids = sql`${ctids}::tid[]`;
  return {
    relation: sql`unnest(${oids}::oid[], ${tids}) with ordinality as _seed (_oid, _tid, _root)`,
    tids,
  };
}

export const seedOf = (rows: Address[]): Seed =>
  seedFrom(`{${rows.map(({ oid }) => oid).join()}}`, `{${rows.map(({ tid }) => `"${tid}"`).join()}}`);

/** Stands for a batch's rows in statements that are only shown. */
export const SHOWN_SEED: Seed = {
  relation: sql`unnest(:tableoids, :ctids) with ordinality as _seed (_oid, _tid, _root)`,
};

export const isAt = (alias: string, relation: string): SQL =>
  sql`${column(alias, "ctid")} = ${name(relation)}._tid and ${column(alias, "tableoid")} = ${name(relation)}._oid`;

/** The seed joined to its table. */
export const seeded = (table: Table, seed: Seed, alias: string = table.name): SQL =>
  sql`${seed.relation}\njoin ${aliased(table, alias)} on ${isAt(alias, "_seed")}`;

/** The same rows as a condition, with no join where the table has a single leaf. */
export function isAmong(table: Table, seed: Seed): SQL {
  const onTids = seed.tids && sql`${column(table.name, "ctid")} = any(${seed.tids})`;
  if (onTids && table.descendants.length === 0) {
    return sql`${onTids} and ${column(table.name, "tableoid")} = ${sql.raw(table.oid)}::oid`;
  }
  const address = list([column(table.name, "tableoid"), column(table.name, "ctid")]);
  return all([onTids, sql`(${address}) in (select _oid, _tid from ${seed.relation})`]);
}

/** The row is among those of a query for `(_oid, _tid)`. The array keeps the planner from reading the table. */
export function isAtAny(table: Table, addresses: SQL): SQL {
  const onTids = sql`${column(table.name, "ctid")} = any(array(select _tid from (${addresses}) as _addresses))`;
  const address = list([column(table.name, "tableoid"), column(table.name, "ctid")]);
  return table.partitioned ? sql`${onTids} and ((${address}) in (${addresses})) is true` : onTids;
}

/** The keys of a seed's rows, as `_keys (_key, _root)`. */
export const keysOf = (rows: Pick<Row, "key">[]): SQL =>
  sql`unnest(${texts(rows.map(({ key }) => key))}) with ordinality as _keys (_key, _root)`;

/** Runs a query that returns `_root`s, and gives the rows that it did not name. */
export async function without<T>(tx: Transaction, rows: T[], roots: SQL): Promise<T[]> {
  const named = new Set((await tx.rows<{ _root: number }>(roots)).map(({ _root }) => _root));
  return named.size === 0 ? rows : rows.filter((_, index) => !named.has(index + 1));
}

/** Finds locked rows again after a statement, or one of its triggers, may have moved them. */
export async function relocate(tx: Transaction, table: Table, rows: Row[]): Promise<Row[]> {
  if (table.key.length === 0) return rows;
  const found = await tx.rows<Address & { key: string }>(sql`
    select ${keyOf(table)} as key, ${addressOf(table.name)}
    from ${aliased(table)}
    where ${hasKeyIn(
      table,
      rows.map(({ key }) => key),
    )}`);
  const byKey = groupBy(found, ({ key }) => key);
  return rows.map((row) => {
    // An inheritance child without an index of its own may hold a key twice.
    const [first, ...twins] = byKey.get(row.key) ?? [];
    if (twins.length === 0) return { ...row, ...first };
    if ([first, ...twins].some((each) => each?.oid === row.oid && each.tid === row.tid)) return row;
    throw new RowFault("another row has the same key");
  });
}
