import { type SQL, sql } from "drizzle-orm";
import { text, unionAll } from "../../postgres/sql.ts";

/* A key has endless spellings as a URL, so it is the stored values that are decoded. */

/** A URL without these is its start and its key, letter for letter. It is a constant, so that a partial index can serve. */
export const mayBeEncoded = (value: SQL): SQL => sql`${value} ~ '[%?#]'`;

export const bytesOf = (value: SQL): SQL => sql`convert_to(${value}, 'UTF8')`;

/** `_readings (_bytes)`: `value` as it stands, and what follows each of `urls` in it. Bytes, which no bad escape can make an error of. */
export function readingsOf(value: SQL, urls: string[]): SQL {
  const decoded = urls.map((url) => {
    const rest = sql`split_part(split_part(substr(${value}, length(${text(url)}) + 1), '?', 1), '#', 1)`;
    return sql`select ${percentDecoded(rest)} where starts_with(${value}, ${text(url)})`;
  });
  return sql`cross join lateral (${unionAll([sql`select ${bytesOf(value)}`, ...decoded])}) as _readings (_bytes)`;
}

const percentDecoded = (value: SQL): SQL =>
  sql`case when strpos(${value}, '%') = 0 then ${bytesOf(value)} else (
    select string_agg(coalesce(decode(_part[1], 'hex'), ${bytesOf(sql`_part[2]`)}), '' order by _place)
    from regexp_matches(${value}, '%([0-9A-Fa-f]{2})|([^%]+|%)', 'g') with ordinality as _parts (_part, _place)) end`;
