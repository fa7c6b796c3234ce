import { type SQL, sql } from "drizzle-orm";
import { refused } from "../core/errors.ts";
import { sum } from "../core/lists.ts";
import type { Table, TableName } from "./catalog/catalog.ts";
import { checkConstraints, type Transaction } from "./client/database.ts";

/*
 * What a transaction has done to every table, as PostgreSQL itself counted it: by cascades and triggers too, and in tables
 * that the role may not read. The counters also hold earlier transactions of the connection and savepoints that were rolled
 * back, so they are read before the work and after it.
 */

type Counter = [deleted: number, updated: number, inserted: number];

/** By the oid of each table whose counters are not zero. */
export type Counters = Map<string, Counter>;

/** The rows of one table. An update that moves a row to another partition counts as a delete and an insert. */
export interface TableAccount {
  oid: string;
  /** The table itself, or the topmost table of which it is a partition. */
  root: TableName;
  /** About how many rows the root has, by the statistics. */
  size: number;
  deleted: number;
  updated: number;
  inserted: number;
  /** It has been truncated or altered, which counts no rows. */
  isLockedWhole: boolean;
}

export const NO_COUNTS = {
  message: "track_counts is off on this server, so a batch cannot check what it changed. Turn it on:",
  remedy: "ALTER SYSTEM SET track_counts = on; SELECT pg_reload_conf();",
};

const COUNTER = sql`array[pg_stat_get_xact_tuples_deleted(c.oid), pg_stat_get_xact_tuples_updated(c.oid),
  pg_stat_get_xact_tuples_inserted(c.oid)]`;

/** Send it together with the first statement of the work, and it costs no round trip. */
export async function readCounters(tx: Transaction): Promise<Counters> {
  const tables = await tx.rows<{ oid: string; counter: Counter }>(sql`
    select c.oid::text, to_json(${COUNTER}) as counter from pg_class c
    where relkind = 'r' and ${COUNTER} <> '{0,0,0}'`);
  return new Map(tables.map(({ oid, counter }) => [oid, counter]));
}

/** What has been done to a table, with its partitions and inheritance children, between two readings. */
export function changesIn({ oid, descendants }: Table, before: Counters, after: Counters): Counter {
  const total = (counters: Counters, index: number): number =>
    sum([oid, ...descendants].map((each) => counters.get(each)?.[index] ?? 0));
  const change = (index: number): number => total(after, index) - total(before, index);
  return [change(0), change(1), change(2)];
}

/** Fires the deferred triggers, and gives an entry for each lasting table that has been written since `before`. */
export async function readAccount(
  tx: Transaction,
  before: Counters,
  { firesDeferred = true } = {},
): Promise<TableAccount[]> {
  type Written = Pick<TableAccount, "oid" | "root" | "size" | "isLockedWhole"> & {
    counter: Counter;
    isCounted: boolean;
  };
  const [, tables] = await Promise.all([
    firesDeferred && checkConstraints(tx),
    tx.rows<Written>(sql`
      with _written as materialized (
        select c.oid, coalesce(pg_partition_root(c.oid), c.oid) as root_oid, to_json(${COUNTER}) as counter, is_whole
        from (
          select relation, bool_or(mode = 'AccessExclusiveLock') as is_whole from pg_lock_status()
          where pid = pg_backend_pid() and locktype = 'relation' and mode in ('RowExclusiveLock', 'AccessExclusiveLock')
          group by relation) as _locks,
          lateral (select oid from pg_class where oid = relation and relkind = 'r' and relpersistence <> 't'
            and relnamespace <> 'pg_catalog'::regnamespace offset 0) as c),
      _roots as materialized (
        select root_oid,
          (select sum(greatest(reltuples::bigint, pg_stat_get_live_tuples(oid))) from pg_class
            where relkind = 'r' and oid = any(members || array(
              select inhrelid from pg_inherits where inhparent = pg_partition_root(root_oid)))) as size,
          (select json_build_object('oid', root.oid::text, 'schema', nspname, 'name', relname, 'visible', pg_table_is_visible(root.oid))
            from pg_class root join pg_namespace n on n.oid = relnamespace where root.oid = root_oid) as root
        from (select root_oid, array_agg(oid) as members from _written group by 1) as _trees)
      select oid::text, counter, is_whole as "isLockedWhole", current_setting('track_counts')::boolean as "isCounted", size, root
      from _written join _roots using (root_oid)`),
  ]);
  return tables.map(({ counter, isCounted, ...table }) => {
    if (!isCounted) throw refused(`${NO_COUNTS.message} ${NO_COUNTS.remedy}`);
    const [deleted, updated, inserted] = before.get(table.oid) ?? [0, 0, 0];
    return {
      ...table,
      deleted: counter[0] - deleted,
      updated: counter[1] - updated,
      inserted: counter[2] - inserted,
    };
  });
}

/** True of the `xmin` of a row that this transaction wrote: no other transaction's rows are visible before it commits. */
export const isOwnWrite = (xmin: SQL): SQL => sql`case when age(${xmin}) > 0 then false
  else pg_xact_status((pg_current_xact_id()::text::bigint - age(${xmin}))::text::xid8) = 'in progress' end`;
