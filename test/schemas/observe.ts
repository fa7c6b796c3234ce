/* Reads every row of the application, in one snapshot. PostgreSQL judges the dates, in the database's own zone. */
import { CONDITIONS } from "./file.ts";
import { EXPIRY_DAYS, tableOf } from "./schema.ts";
import { heirOf } from "./sql.ts";

export const EXPIRED = `at < now() - interval '${EXPIRY_DAYS} days' and at > '1971-01-01'`;
export const JUST_STAMPED = "cleaned_at between now() - interval '1 hour' and now()";

const FACTS = [...Object.values(CONDITIONS), EXPIRED, JUST_STAMPED];

export interface Row {
  /** Its table and its `uid`, such as `cards 7`. Partitions and inheritance children count as their parent. */
  id: string;
  table: string;
  isHeir: boolean;
  /** Every column, as text. */
  values: Record<string, string | null>;
  /** The conditions that are true of it. */
  facts: string[];
}

export type Rows = Map<string, Row>;

export async function observe(sql, schema): Promise<Rows> {
  const tables = await sql`
    select relname from pg_class
    where relnamespace = 'public'::regnamespace and relkind in ('r', 'p')
      and oid not in (select inhrelid from pg_inherits)`.values();
  const selects = tables.map(([table]) => {
    const facts = tableOf(schema, table) ? FACTS.map((fact) => `case when ${fact} then $$${fact}$$ end`) : [];
    return `select '${table} ' || uid as id, '${table}' as table, tableoid::regclass::text = '${heirOf(table)}' as "isHeir",
      (select json_object_agg(key, value) from json_each_text(to_json(t))) as values,
      to_json(array_remove(array[${facts}]::text[], null)) as facts from ${table} t`;
  });
  const rows = await sql.unsafe(`${selects.join(" union all ")} order by 1`);
  return new Map(rows.map((row) => [row.id, row]));
}

/** What differs between two observations. `changed` holds the rows as they were, with the columns that differ. */
export function difference(before: Rows, after: Rows) {
  const changed = [...before.values()].flatMap((row) => {
    const now = after.get(row.id);
    const columns = now
      ? Object.keys(row.values).filter((name) => row.values[name] !== now.values[name])
      : [];
    return columns.length > 0 ? { row, now, columns } : [];
  });
  const gone = [...before.values()].filter(({ id }) => !after.has(id));
  const added = [...after.values()].filter(({ id }) => !before.has(id));
  return { gone, added, changed, size: gone.length + added.length + changed.length };
}
