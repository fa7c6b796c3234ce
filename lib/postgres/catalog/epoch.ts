import { sql } from "drizzle-orm";
import type { EpochUnit } from "../../policy/types.ts";
import type { Transaction } from "../client/database.ts";
import { integer, name, qualified, text, texts } from "../sql.ts";
import type { Table } from "./catalog.ts";

/** A time between 1973 and 5138 falls in just one of these ranges, whichever unit it is in. */
const LOWEST: [EpochUnit, number][] = [
  ["seconds", 1e8],
  ["milliseconds", 1e11],
  ["microseconds", 1e14],
  ["nanoseconds", 1e17],
];

const SAMPLE_ROWS = 10_000;

/**
 * The units that the first rows of a number column seem to be in; null stands for numbers too small to be
 * a time. Empty where there are no values, or the role may not read them.
 */
export async function epochUnits(
  tx: Transaction,
  table: Table,
  column: string,
): Promise<(EpochUnit | null)[]> {
  const [access] = await tx.rows<{ readable: boolean }>(sql`
    select has_schema_privilege(${text(table.schema)}, 'USAGE')
      and has_column_privilege(${text(table.oid)}::oid, ${text(column)}, 'SELECT') as readable`);
  if (!access?.readable || table.rowSecurity) return [];

  const bounds = texts(LOWEST.map(([, lowest]) => String(lowest)));
  const ranges = await tx.rows<{ range: number }>(sql`
    select distinct width_bucket(value::numeric, ${bounds}::numeric[]) as range
    from (select ${name(column)} as value from ${qualified(table)} limit ${integer(SAMPLE_ROWS)}) as sample
    where value is not null
    order by range`);
  return ranges.map(({ range }) => LOWEST[range - 1]?.[0] ?? null);
}
