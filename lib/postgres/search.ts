import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { sum } from "../core/lists.ts";
import { retrying } from "../core/retry.ts";
import { BASE_TYPE } from "./catalog/catalog.ts";
import type { Database, Transaction } from "./client/database.ts";
import { DatabaseError, isBusy } from "./client/errors.ts";
import type { Pages } from "./rows.ts";
import { inPages } from "./rows.ts";
import { column, list, qualified } from "./sql.ts";

/*
 * A search of the whole database by value, which owes nothing to links or names. Each table is read once, some pages at a
 * time, in read-only statements. So it holds no snapshot for long, works on a replica, and can go on from where it stopped.
 */

/** A table, partition or materialized view that holds rows. */
export interface Searched {
  oid: string;
  schema: string;
  name: string;
  /** The topmost table of which it is a partition, or else itself, as a user would write it. */
  shownAs: string;
  /** Those that can hold text: strings, JSON, uuids and arrays. */
  columns: string[];
  pages: number;
  /** With its TOAST. */
  bytes: number;
  isReadable: boolean;
}

/** What to look for. `holds` is given a value as text, and may read the `definitions`. */
export interface Needles {
  definitions?: SQL[];
  holds(value: SQL): SQL;
}

export interface SearchPlace {
  oid: string;
  page: number;
}

export interface Searching {
  table: Searched;
  /** The ctids of rows that have a needle in a column. Undefined where the table could not be read. */
  hits?: { column: string; tids: string[] }[];
  /** Where to go on. */
  next: SearchPlace;
  /** How much of the whole is behind it, from 0 to 1. */
  share: number;
}

export const readSearched = (tx: Transaction): Promise<Searched[]> =>
  tx.rows(sql`
    select c.oid::text, nspname as schema, relname as name,
      (select case when pg_table_is_visible(root.oid) then '' else space.nspname || '.' end || root.relname
        from pg_class root join pg_namespace space on space.oid = root.relnamespace
        where root.oid = coalesce(pg_partition_root(c.oid), c.oid)) as "shownAs",
      to_json(array(
        select attname from pg_attribute, ${BASE_TYPE} where attrelid = c.oid and attnum > 0 and not attisdropped
          and ((select typcategory from pg_type where oid = base.oid) in ('S', 'A', 'C')
            or base.typname in ('json', 'jsonb', 'uuid', 'xml', 'hstore', 'tsvector', 'inet'))
        order by attnum)) as columns,
      coalesce(pg_relation_size(c.oid), 0) / current_setting('block_size')::int as pages, coalesce(pg_table_size(c.oid), 0) as bytes,
      relkind <> 'f' and has_schema_privilege(n.oid, 'USAGE') and has_table_privilege(c.oid, 'SELECT')
        and not row_security_active(c.oid) as "isReadable"
    from pg_class c join pg_namespace n on n.oid = relnamespace
    where relkind in ('r', 'm', 'f') and relispopulated and relpersistence <> 't'
      and (relpersistence <> 'u' or not pg_is_in_recovery()) and nspname not in ('pg_catalog', 'information_schema', 'retention')
      and not exists (select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'e')
    order by c.oid`);

/** They are read in two halves at once, where there is a second connection. */
const BYTES_PER_STEP = 32_000_000;

export async function* search(
  database: Database,
  tables: Searched[],
  needles: Needles,
  from?: SearchPlace,
): AsyncGenerator<Searching> {
  const wanted = tables.filter(({ columns }) => columns.length > 0);
  const total = sum(wanted.map(({ bytes }) => bytes)) || 1;
  let behind = 0;

  for (const table of wanted) {
    const { oid, pages, bytes, isReadable } = table;
    const stride = Math.max(1, Math.floor((pages * BYTES_PER_STEP) / Math.max(bytes, 1)));
    let page = Number(oid) < Number(from?.oid ?? 0) ? Infinity : oid === from?.oid ? from.page : 0;

    while (page <= pages) {
      const to = page + stride < pages ? page + stride : undefined;
      const middle = Math.ceil((page + (to ?? pages)) / 2);
      const halves =
        middle > page + 1
          ? [
              { from: page, to: middle },
              { from: middle, to },
            ]
          : [{ from: page, to }];
      const found = isReadable
        ? await Promise.all(halves.map((half) => hitsIn(database, table, needles, half)))
        : [undefined];
      const hits = found.includes(undefined) ? undefined : found.flatMap((each) => each ?? []);
      page = hits && to ? to : pages + 1;
      const next = page > pages ? { oid: String(Number(oid) + 1), page: 0 } : { oid, page };
      yield { table, hits, next, share: (behind + bytes * Math.min(1, page / Math.max(pages, 1))) / total };
    }
    behind += bytes;
  }
}

async function hitsIn(
  database: Database,
  table: Searched,
  { definitions = [], holds }: Needles,
  pages: Pages,
): Promise<Searching["hits"]> {
  const found = table.columns.map(
    (each) =>
      sql`to_json(array_agg(ctid::text) filter (where ${holds(sql`(${column(table.name, each)}::text collate "C")`)}))`,
  );
  const query = sql`${definitions.length > 0 ? sql`with ${list(definitions)}` : sql``}
    select to_json(array[${list(found)}]) as tids from only ${qualified(table)} where ${inPages(table, pages)}`;
  try {
    const [row] = await retrying(
      () =>
        database.transaction((tx) => tx.rows<{ tids: (string[] | null)[] }>(query), {
          readOnly: true,
          autocommit: true,
        }),
      isBusy,
      [100, 1_000],
    );
    return table.columns.flatMap((each, index) =>
      row?.tids[index] ? { column: each, tids: row.tids[index] } : [],
    );
  } catch (error) {
    // It is locked, or has been altered or dropped meanwhile.
    if (error instanceof DatabaseError && (error.kind === "permanent" || isBusy(error))) return undefined;
    throw error;
  }
}
