import { sql } from "drizzle-orm";
import type { Transaction } from "../../postgres/client/database.ts";
import { cast, list, text, texts } from "../../postgres/sql.ts";
import type { Rule } from "../../rule/rule.ts";
import { isAbout, SAVED_ROWS } from "../../saved/records.ts";
import { asideTables, undoChanges } from "../../state/schema.ts";
import type { Partition, Partitioning } from "./catalog.ts";
import { isInRange } from "./catalog.ts";
/**
 * The oids of those of the partitions into which a restore would have to put a row. `since` is a transaction id:
 * records from before it have been looked at already.
 */
export async function neededByUndo(
  tx: Transaction,
  { table }: Rule,
  partitioning: Partitioning,
  partitions: Partition[],
  since = "0",
): Promise<Set<string>> {
  const { column } = partitioning;
  const bounds = cast(
    texts(partitions.flatMap(({ range }) => [range?.from ?? null, range?.to ?? null])),
    `${column.type}[]`,
  );
  const tests = partitions.map(
    (each) =>
      sql`case when exists (select from _samples where ${isInRange(sql`_time`, partitioning, each)}) then ${text(each.oid)} end`,
  );
  // One saved time stands for all that lie between the same two bounds, so that the records are read just once.
  const [found] = await tx.rows<{ oids: (string | null)[] }>(sql`
    with _changes as materialized (
      select id, array_position(array(select jsonb_array_elements_text(change -> 'columns')), ${text(column.name)}) as _place
      from ${undoChanges}
      where expires_at > now() and batch::xid8 >= ${since}::text::xid8 and ${isAbout(table)}
        and (change ->> 'kind' = 'delete' or jsonb_exists(change -> 'written', ${text(column.name)}))
        and not exists (select from ${asideTables} as _aside where _aside.id = (change ->> 'aside')::bigint)
    ), _samples as materialized (
      select min(_time) as _time
      from _changes, lateral (select ${cast(sql`before[_place]`, column.type)} as _time from ${SAVED_ROWS} where change_id = id offset 0) as _saved
      group by width_bucket(_time, array(select distinct _bound from unnest(${bounds}) as _bound where _bound is not null order by 1)))
    select to_json(array[${list(tests)}]::text[]) as oids`);
  return new Set(found?.oids.filter((oid) => oid !== null));
}
