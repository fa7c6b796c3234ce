import { type SQL, sql } from "drizzle-orm";
import type { Column } from "../postgres/catalog/catalog.ts";
import type { Recording } from "../postgres/change.ts";
import { isAt } from "../postgres/rows.ts";
import { asText, cast, image, integer, list, only, paired, text } from "../postgres/sql.ts";
import { type Link, numbersOf } from "../rule/family/links.ts";
import { descent, recursion } from "../rule/family/reach.ts";
import { updateOf } from "./change.ts";

/*
 * What foreign keys write when a statement ends. It is worked out in that statement or before it, while the
 * old values can still be read. `_values` maps each written column of a row to its new value, as text.
 */

const valueAfter = (values: SQL, alias: string, each: Column): SQL =>
  sql`(case when jsonb_exists(${values}, ${text(each.name)}) then ${values} ->> ${text(each.name)}
    else ${asText(alias, each)} end)`;

export const valuesOf = (columns: Column[], value: (each: Column) => SQL): SQL =>
  sql`jsonb_object(array[${list(columns.map(({ name }) => text(name)))}], array[${list(columns.map(value))}])`;

function level(link: Link): SQL {
  const { pairs, parent, child, effect } = link;
  const referred = pairs.flatMap(({ ours }) => parent.columns.filter(({ name }) => name === ours));
  const referredAfter = referred.map((each) => valueAfter(sql`_level._values`, "_parent", each));
  const newValue = ({ name, fullType, default: fallback }: Column): SQL => {
    const followed =
      effect === "follow" ? referredAfter[pairs.findIndex(({ theirs }) => theirs === name)] : undefined;
    return sql`${cast(followed ?? sql.raw(`(${(effect === "set default" && fallback) || "null"})`), fullType)}::text`;
  };
  const written = child.columns.filter(({ name }) => link.writes.includes(name));
  const changes = sql`where ${image("_parent", referred)} <> array[${list(referredAfter)}]`;
  return sql`select _level._root, ${integer(link.number)}, _child.tableoid, _child.ctid, ${valuesOf(written, newValue)}
    ${descent(link)} ${link.on === "update" ? changes : sql``}`;
}

/**
 * `start` gives `(_root, _link, _oid, _tid, _values)` for the rows that the statement deletes, with no values,
 * or updates. `keys` numbers the policy's rows. The definitions are for a `with recursive`.
 */
export function recordOverwrites(
  all: Link[],
  start: SQL,
  keys: SQL,
): { definitions: SQL[]; recordings: Recording[] } {
  const links = all.filter(({ writes, key }) => key && writes.length > 0);
  if (links.length === 0) return { definitions: [], recordings: [] };
  const levels = links.map(level);
  const definitions = [
    sql`_written (_root, _link, _oid, _tid, _values) as (${recursion("_written", start, levels)})`,
    // A row that is deleted too is left out.
    sql`_overwritten as (
      select jsonb_object_agg(_link, _root) as _roots, array_agg(_link) as _links, _oid, _tid,
        jsonb_object_agg(key, value) filter (where key is not null) as _values
      from _written left join lateral jsonb_each(_values) on true
      group by _oid, _tid having every(_values is not null))`,
  ];

  // Without a key a row is known by all its values, so one record must hold all that happens to it.
  const alike = (link: Link): Link[] =>
    link.child.key.length > 0 ? [link] : links.filter(({ child }) => child === link.child);
  const recordings = links
    .filter((link) => alike(link)[0] === link)
    .map((link): Recording => {
      const { change, columns } = updateOf(link.child, [
        ...new Set(alike(link).flatMap(({ writes }) => writes)),
      ]);
      const after = columns.map((each) => valueAfter(sql`_overwritten._values`, "_child", each));
      return {
        change: { ...change, follows: true },
        rows: sql`select _overwritten._key, ${image("_child", columns)} as _before, array[${list(after)}] as _after
          from ${paired(sql`select *, least(${list(numbersOf(alike(link)).map((number) => sql`(_roots ->> ${text(String(number))})::bigint`))}) as _root from _overwritten`, sql`select * from ${keys}`, "_root")} as _overwritten
          join ${only(link.child)} as _child on ${isAt("_child", "_overwritten")}
          where _overwritten._links && array[${list(numbersOf(alike(link)).map(integer))}]`,
      };
    });
  return { definitions, recordings: recordings.reverse() };
}
