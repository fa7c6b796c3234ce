/* For comparing many resources at once: all that a column names, as keys. Keys are bytes, as `readingsOf` gives them. */

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { Table } from "../../postgres/catalog/catalog.ts";
import { aliased, name, qualified, text } from "../../postgres/sql.ts";
import type { ResourceColumn } from "./columns.ts";
import { namesOf } from "./references.ts";
import { bytesOf, readingsOf } from "./urls.ts";

export const holderOf = ({ join, table }: ResourceColumn): Table => join?.table ?? table;

/** A query for `(_container, _key)`, in every reading of each value. `rows` are the holder's. A null container stands for any. */
export function keysNamedBy(source: ResourceColumn, rows: SQL = qualified(holderOf(source))): SQL {
  const { table, join, scheme, urls = [], folders } = source;
  const from = join
    ? sql`${rows} as ${name(join.alias)} left join ${aliased(table)} on ${join.on}`
    : sql`${rows} as ${name(table.name)}`;
  const key = folders
    ? sql`case when right(_names._name, 1) = '/' then _names._name else _names._name || '/' end`
    : sql`_names._name`;
  const bare = scheme
    ? sql`case when starts_with(${key}, ${text(scheme)}) then substr(${key}, length(${text(scheme)}) + 1) else ${key} end`
    : key;
  const readings = urls.length > 0 ? readingsOf(sql`(${bare}) collate "C"`, urls) : sql``;
  return sql`select (${source.container}) collate "C" as _container, ${urls.length > 0 ? sql`_readings._bytes` : bytesOf(bare)} as _key
    from ${from} ${namesOf(source)} ${readings} where _names._name <> ''`;
}

/** A query for the `_name`s of those `things (_container, _name)` that `keys` name, or that lie in a folder which they name. */
export function namedAmong(things: SQL, keys: SQL, { folders }: ResourceColumn): SQL {
  const around = sql`cross join lateral (
    select array_to_string(_parts[1:_n], '/') || '/' from string_to_array(_name, '/') as _parts, generate_series(1, cardinality(_parts) - 1) as _n
  ) as _around (_spelling)`;
  return sql`select _things._container, _name from ${things} ${folders ? around : sql``}
    join (${keys}) as _keys on _key = ${bytesOf(folders ? sql`_spelling` : sql`_name`)}
    where coalesce(_keys._container = _things._container, true)`;
}
