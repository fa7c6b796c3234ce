import { type SQL, sql } from "drizzle-orm";
import type { Transaction } from "../../postgres/client/database.ts";
import { keyOf, type RowSet, rowsOf } from "../../postgres/rows.ts";
import { all, integer, unionAll } from "../../postgres/sql.ts";
import { reached } from "../family/reach.ts";
import type { GroupSet, OutsideStep } from "../rule.ts";
import { callsAtOnce } from "../rule.ts";
import type { ResourceColumn } from "./columns.ts";
import type { Resource } from "./service.ts";

export const resourceId = ({ container, name }: Resource): string => JSON.stringify([container, name]);

/** `_names (_name, _is_name)`: one for a plain value, and one for each element of an array. */
export function namesOf({ value, type }: ResourceColumn): SQL {
  const names = /^jsonb?$/.test(type)
    ? sql`select _json #>> '{}', jsonb_typeof(_json) in ('string', 'number')
        from jsonb_path_query(${value}::jsonb, 'lax $[*]') as _json`
    : sql`select ${type.startsWith("_") ? sql`unnest(${value})` : value}::text, true`;
  return sql`cross join lateral (${names}) as _names (_name, _is_name)`;
}

/** `_references (_root, container, name, isName, holder)`: what the rows name, and the key of the row that says so. A null or empty reference names nothing. */
export function referencesQuery(step: OutsideStep, rowSet: RowSet): SQL {
  const rows = step.below ? reached(step.below.links, step.below.via, rowSet) : rowSet;
  const queries = step.columns
    .filter(({ store }) => store === step.store)
    .map((source) => {
      const { table, join, container, scheme } = source;
      const name = scheme
        ? sql`case when starts_with(_names._name, ${scheme}::text) and _names._name <> ${scheme}::text
            then substr(_names._name, length(${scheme}::text) + 1) else _names._name end`
        : sql`_names._name`;
      return sql`select _batch._root, ${container} collate "C" as container, (${name}) collate "C" as name,
          _names._is_name as "isName", ${keyOf(join?.table ?? table, join?.alias)} as holder
        from ${rowsOf(table, rows)} ${join ? sql`join ${join.from} on ${join.on}` : sql``}
        ${namesOf(source)}
        where _names._name <> '' and ${container} <> ''`;
    });
  return sql`(${unionAll(queries)}) as _references`;
}

/** One thing that a row names. `isName` is false of JSON that is neither text nor a number. */
export interface Named extends Resource {
  step: OutsideStep;
  isName: boolean;
}

/** No more of them come to this process at once. A row that has more is done a page at a time. */
export const MOST_REFERENCES = 5_000;

/** What each of the rows names, in their order, where `isDue`. Undefined where that is too much. */
export async function readNamed(
  tx: Transaction,
  { steps }: GroupSet,
  rows: RowSet,
  count: number,
  isDue?: (step: OutsideStep) => SQL,
): Promise<Named[][] | undefined> {
  const named = Array.from({ length: count }, (): Named[] => []);
  for (const step of steps.filter(callsAtOnce)) {
    const found = await tx.rows<Omit<Named, "step"> & { _root: number }>(sql`
      select _root, container, name, "isName" from (
        select * from ${referencesQuery(step, rows)} where ${all([isDue?.(step)])} limit (select ${integer(MOST_REFERENCES + 1)})) as _some
      order by 1, 2, 3`);
    if (found.length > MOST_REFERENCES) return undefined;
    for (const { _root, ...resource } of found) {
      const own = named[_root - 1];
      const last = own?.at(-1);
      if (last?.step !== step || resourceId(last) !== resourceId(resource)) own?.push({ ...resource, step });
    }
  }
  return named;
}

/** Why it must not be touched, if it must not. */
export const objectionTo = (named: Named): string | undefined =>
  named.isName ? named.step.service.objection?.(named) : "it gives JSON that is not a name";

/** Each with its final slash. */
export const foldersAround = (key: string): string[] =>
  [...key.matchAll(/\//g)].map(({ index }) => key.slice(0, index + 1));
