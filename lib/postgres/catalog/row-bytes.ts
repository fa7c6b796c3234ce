import { type SQL, sql } from "drizzle-orm";

/**
 * What an average row of these tables takes on disk, with its indexes and TOAST. It is read from the statistics,
 * which takes no lock, and from the files only for a table that has none yet.
 */
export const rowBytesOf = (oids: SQL): SQL => sql`(
  select round(sum(case when heap.reltuples > 0
      then current_setting('block_size')::numeric * (
        select sum(relpages) from pg_class where oid = any(
          array[heap.oid, heap.reltoastrelid] || array(select indexrelid from pg_index where indrelid = heap.oid)))
      else pg_total_relation_size(heap.oid) end) / sum(tuples)::numeric)
  from pg_class heap,
    lateral (select case when reltuples > 0 then reltuples else pg_stat_get_live_tuples(heap.oid) end) as known (tuples)
  where heap.oid = any(array(${oids})) and heap.relkind = 'r' and tuples > 0)`;
