/* Writes out a schema as the script that creates it. */
import { hasForeignKey, tableOf } from "./schema.ts";
import { cascadingTriggerSql, triggerSql } from "./triggers.ts";

export const heirOf = (table: string) => `${table}_heir`;
export const atticOf = (table: string) => `${table}_attic`;

export const totalsOf = (table: string) => `${table}_totals`;

export const script = (statements: string[]) => statements.map((statement) => `${statement};\n`).join("");

/** `copied` names the tables that need an attic. */
export function schemaSql(schema, copied: string[]) {
  const { zone, tables, links, triggers } = schema;
  return script([
    `set timezone = '${zone}'`,
    `do $$ begin execute format('alter database %I set timezone = %L', current_database(), '${zone}'); end $$`,
    "create domain code as varchar(5)",
    "create domain padded as char(6)",
    "create domain padded_code as padded",
    "create table history (uid serial, source text, source_uid int)",
    ...tables.flatMap((table) => [...tableSql(schema, table), ...rowsSql(table)]),
    ...copied.flatMap(atticSql),
    ...tables.map(({ name }) => `create table ${totalsOf(name)} (uid int unique, n int)`),
    ...links.flatMap((link) => linkSql(schema, link)),
    ...triggers.flatMap((trigger) => triggerSql(schema, trigger)),
    ...tables
      .filter((table) => table.hasTriggersOff)
      .map(({ name }) => `alter table ${name} disable trigger all`),
  ]);
}

function tableSql(schema, { name, key, layout, timeType }) {
  const linkColumns = schema.links
    .filter(({ child }) => child === name)
    .flatMap(({ join, parent, isNotNull }) =>
      Object.entries(join).map(([ours, theirs]) => [
        ours,
        `${tableOf(schema, parent).key[theirs]}${isNotNull ? " not null" : ""}`,
      ]),
    );
  const columns = {
    ...{
      uid: "int",
      ...key,
      at: timeType,
      pinned: "bool",
      held_until: timeType,
      closed: "bool",
      touchy: "bool",
    },
    ...{ note: "text", cleaned_at: timeType, lost: "int default 0", ...Object.fromEntries(linkColumns) },
  };
  const primaryKey = `primary key (${Object.keys(key)})`;
  const definitions = Object.entries(columns).map((column) => column.join(" "));
  const create = `create table ${name} (${definitions.join(", ")}, ${primaryKey})`;
  const partition = (suffix, bounds, parent = name) =>
    `create table ${name}_${suffix} partition of ${parent} ${bounds}`;
  const half = (remainder) => `for values with (modulus 2, remainder ${remainder})`;
  const days = (from, to) =>
    `for values from (now() - interval '${from} days') to (now() - interval '${to} days')`;

  return {
    plain: [create],
    inheritance: [create, `create table ${heirOf(name)} (${primaryKey}) inherits (${name})`],
    "hash partitions": [
      `${create} partition by hash (id)`,
      partition("even", half(0)),
      partition("odd", `${half(1)} partition by list (id)`),
      partition("nested", "default", `${name}_odd`),
    ],
    "range partitions": [
      `${create} partition by range (at)`,
      partition("oldest", days(120, 80)),
      partition("old", days(80, 35)),
      partition("recent", days(35, 0)),
      partition("other", "default"),
    ],
  }[layout];
}

function rowsSql({ name, rows }) {
  return [false, true].flatMap((isHeir) => {
    const its = rows.filter((row) => row.isHeir === isHeir).map(({ values }) => values);
    if (its.length === 0) return [];
    const tuples = its.map((values) => `\n  (${Object.values(values).join(", ")})`);
    return `insert into ${isHeir ? heirOf(name) : name} (${Object.keys(its[0]).join(", ")}) values${tuples}`;
  });
}

/** The copy of a touchy row finds another row in its way. */
const atticSql = (table: string) => [
  `create table ${atticOf(table)} as table ${table} with no data`,
  `alter table ${atticOf(table)} add unique (uid)`,
  `insert into ${atticOf(table)} (uid, note) select uid, 'in the way' from ${table} where touchy`,
];

/** An inheritance child inherits no foreign key, so it gets one of its own. */
export const holdersOf = (schema, { child }) =>
  tableOf(schema, child).layout === "inheritance" ? [child, heirOf(child)] : [child];

export function linkSql(schema, link) {
  if (link.onDelete === "trigger") return cascadingTriggerSql(link);
  if (!hasForeignKey(link)) return [];
  const { name, join, parent, onDelete, isDeferred, isNotValid } = link;
  const traits = `${isDeferred ? " initially deferred" : ""}${isNotValid ? " not valid" : ""}`;
  const key = `foreign key (${Object.keys(join)}) references ${parent} on delete ${onDelete}${traits}`;
  return holdersOf(schema, link).map((table) => `alter table ${table} add constraint ${name} ${key}`);
}
