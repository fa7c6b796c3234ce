import { type SQL, sql } from "drizzle-orm";
import type { Transaction } from "./database.ts";
import { type Row, type Seed, seeded, seedOf } from "./rows.ts";
import type { ExternalStep, Mention } from "./rule.ts";
import { aliased } from "./sql.ts";

/** Something outside the database: a collection, a face in one, or an object or folder in a bucket. */
export interface Resource {
  container: string;
  name: string;
}

export const resourceId = ({ container, name }: Resource): string => JSON.stringify([container, name]);

/** `_names (_name, _is_name)`: one for a plain value, and one for each element of an array. */
export function namesOf({ value, type }: Mention): SQL {
  const names = /^jsonb?$/.test(type)
    ? sql`select _json #>> '{}', jsonb_typeof(_json) in ('string', 'number')
        from jsonb_path_query(${value}::jsonb, 'lax $[*]') as _json`
    : sql`select ${type.startsWith("_") ? sql`unnest(${value})` : value}::text, true`;
  return sql`cross join lateral (${names}) as _names (_name, _is_name)`;
}

/** What the seed's rows name. A null or empty reference names nothing. */
export function referencesQuery(step: ExternalStep, seed: Seed): SQL {
  const queries = step.mentions
    .filter(({ store }) => store === step.store)
    .map((mention) => {
      const { table, join, container, scheme } = mention;
      const name = scheme
        ? sql`case when starts_with(_names._name, ${scheme}::text) and _names._name <> ${scheme}::text
            then substr(_names._name, length(${scheme}::text) + 1) else _names._name end`
        : sql`_names._name`;
      return sql`select _seed._root, ${container} collate "C" as container, (${name}) collate "C" as name,
          _names._is_name as "isName"
        from ${seeded(table, seed)} ${join ? sql`join ${aliased(join.table, join.alias)} on ${join.on}` : sql``}
        ${namesOf(mention)}
        where _names._name <> '' and ${container} <> ''`;
    });
  return sql`select distinct * from (${sql.join(queries, sql`\nunion all\n`)}) as _references`;
}

/** `isName` is false of JSON that is neither text nor a number. */
export type Reference = Resource & { isName: boolean };

export async function readReferences<T extends Row>(
  tx: Transaction,
  step: ExternalStep,
  rows: T[],
): Promise<(Reference & { row: T })[]> {
  const found = await tx.rows<Reference & { _root: number }>(
    sql`${referencesQuery(step, seedOf(rows))} order by 1, 2, 3`,
  );
  return found.flatMap(({ _root, ...reference }) => {
    const row = rows[_root - 1];
    return row ? [{ row, ...reference }] : [];
  });
}
