import { sql } from "drizzle-orm";
import type { Transaction } from "../../postgres/client/database.ts";
import { cast, list, text, texts } from "../../postgres/sql.ts";
import type { Rule } from "../../rule/rule.ts";
import type { Partitioning } from "../../rule/timing.ts";
import { sampleSavedValues } from "../../saved/search.ts";
import type { Partition } from "./catalog.ts";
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
      sql`case when exists (select from _samples where ${isInRange(sql`_value`, partitioning, each)}) then ${text(each.oid)} end`,
  );
  const [found] = await tx.rows<{ oids: (string | null)[] }>(sql`
    with _samples as materialized (${sampleSavedValues(table, column, bounds, since)})
    select to_json(array[${list(tests)}]::text[]) as oids`);
  return new Set(found?.oids.filter((oid) => oid !== null));
}
