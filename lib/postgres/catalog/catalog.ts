import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { RetentionError } from "../../core/errors.ts";
import type { Transaction } from "../client/database.ts";
import type { Defined } from "./definition.ts";
import { definitionOf } from "./definition.ts";
import { rowBytesOf } from "./row-bytes.ts";
import type { LocalZone } from "./timezone.ts";
import { readLocalZone } from "./timezone.ts";

export interface TableName {
  oid: string;
  schema: string;
  name: string;
  /** The search path finds it by its bare name. */
  visible: boolean;
}

export interface Column {
  name: string;
  /** Its `attnum`, which a rename does not change. */
  number: number;
  /** Beneath any domain, and without its length or precision, so that a cast to it never cuts or rounds a value. */
  type: string;
  fullType: string;
  /** The type beneath a domain, by its catalog name: `timestamptz`, `int8`, … */
  baseType: string;
  /** As SQL. Null where it has none, or the database's own. */
  collation: string | null;
  /** It is recorded as PostgreSQL prints it, since a cast to text differs: that loses a `bpchar`'s trailing spaces. */
  asOutput: boolean;
  notNull: boolean;
  /** Computed from other columns. */
  generated: boolean;
  /** An insert may leave it out. */
  hasDefault: boolean;
  /** As SQL. */
  default: string | null;
}

export interface ForeignKey {
  name: string;
  /** The referencing table's oid. */
  child: string;
  parent: string;
  childColumns: string[];
  parentColumns: string[];
  /** A key that is not enforced does nothing by itself, and counts as restricting. */
  onDelete: KeyAction;
  onUpdate: KeyAction;
  /** The columns that `on delete set null` or `set default` writes. */
  resetColumns: string[];
  enforced: boolean;
  /** Its last columns are periods, which join by overlap. */
  temporal: boolean;
  /** Of a `belongsTo`: which of the child's rows it is about, and the type to which each parent's column is cast. */
  declared?: { where?: string; casts: (string | undefined)[]; tests: (JoinTest | undefined)[] };
}

/** How two rows join where equal values do not say it, and the columns that this reads on each side. */
export interface JoinTest {
  text: string;
  theirs: string[];
  ours: string[];
  /** Absent where it leads through other tables. */
  sides?: [theirs: Side, ours: Side];
  test(their: string, our: string): SQL;
}

/** A column or an expression. `type` is its catalog name, which for an array starts with an underscore. */
export interface Side {
  text: string;
  columns: string[];
  type: string;
  on(alias: string): SQL;
}

export type KeyAction = "cascade" | "restrict" | "set null" | "set default";

export interface Table extends TableName, Defined {
  partitioned: boolean;
  /** Each column by whose ranges alone it, or one of its partitions, is partitioned. */
  rangeColumns: string[];
  /** Each column that decides in which of its partitions a row lies. */
  partitionColumns: string[];
  /** By the statistics. Zero where it has never been analysed. */
  estimatedRows: number;
  /** The oids of the tables of which it is a partition or an inheritance child, at any depth. */
  ancestors: string[];
  /** Its descendants that are foreign tables, by name. */
  foreignMembers: string[];
  /** Its partitions whose concurrent detach has not finished. Queries on the table do not see their rows. */
  halfDetached: { name: string; parent: string }[];
  columns: Column[];
  /** The highest number that any of its columns has had. */
  lastColumnNumber: number;
  /** What an average row takes on disk, where that is known. */
  rowBytes: number | null;
  /** The primary key, or else a unique index on columns that are never null. Empty without either. */
  key: string[];
  /** The valid b-tree indexes. An expression stands as null. */
  indexes: { columns: (string | null)[]; partial: boolean; unique: boolean }[];
  /** It has a unique index or an exclusion constraint, on which an insert can conflict. */
  canConflict: boolean;
  /** The keys that point at its rows. */
  referencedBy: ForeignKey[];
  /** Its own keys. */
  references: ForeignKey[];
  /** Row-level security applies to the current role. */
  rowSecurity: boolean;
  /** It applies to the table's owner too. */
  rowSecurityForced: boolean;
  /** The current role may lock its rows. */
  lockable: boolean;
  readable: boolean;
  /** The application has a trigger or a rule on it. */
  hasTriggers: boolean;
  /** One of those fires on a delete. */
  firesOnDelete: boolean;
  /** `DISABLE TRIGGER ALL` has switched off the foreign keys that point at it. */
  hasDisabledKeys: boolean;
  /** A BEFORE trigger or a rule can skip or alter the statement's work on a row, with no error. */
  intercepts: { delete: boolean; update: boolean };
}

/** The user's tables, each read when first asked for. */
export interface Catalog {
  names: TableName[];
  views: TableName[];
  foreignTables: TableName[];
  /** Where the application's sessions may not be on UTC. */
  localZone?: LocalZone;
  table(oid: string): Promise<Table>;
  /** Many in one statement, less any that has been dropped. */
  tables(oids: string[]): Promise<Table[]>;
  /** The same catalog, read on in another transaction. */
  within(tx: Transaction): Catalog;
}

export async function readCatalog(tx: Transaction): Promise<Catalog> {
  const reading = tx.rows<TableName & { kind: string }>(sql`
    select c.oid::text, n.nspname as schema, c.relname as name, pg_table_is_visible(c.oid) as visible,
      c.relkind::text as kind
    from pg_class c
    join pg_namespace n on n.oid = c.relnamespace
    where c.relkind in ('r', 'p', 'v', 'm', 'f') and c.relpersistence <> 't'
      and n.nspname not in ('pg_catalog', 'information_schema')`);
  const [relations, localZone] = await Promise.all([reading, readLocalZone(tx)]);
  const tables = new Map<string, Table>();
  const within = (reader: Transaction): Catalog => ({
    names: relations.filter(({ kind }) => "rp".includes(kind)),
    views: relations.filter(({ kind }) => "vm".includes(kind)),
    foreignTables: relations.filter(({ kind }) => kind === "f"),
    localZone,
    within,
    async table(oid) {
      const [table] = await this.tables([oid]);
      if (table) return table;
      throw new RetentionError("transient", "A table was dropped while the catalog was being read.");
    },
    async tables(oids) {
      const unread = [...new Set(oids)].filter((oid) => !tables.has(oid));
      for (const table of unread.length > 0 ? await readTables(reader, unread) : [])
        tables.set(table.oid, table);
      return oids.flatMap((oid) => tables.get(oid) ?? []);
    },
  });
  return within(tx);
}

/** As a user would write it: with its schema only where the search path does not find it. */
export function displayName({ schema, name, visible }: TableName): string {
  return visible ? name : `${schema}.${name}`;
}

export const fullName = ({ schema, name }: Pick<TableName, "schema" | "name">): string => `${schema}.${name}`;

/** In the order of the names. */
export const columnsNamed = (table: Table, names: string[]): Column[] =>
  names.flatMap((wanted) => table.columns.filter(({ name }) => name === wanted));

/** For a table that one of our records names. */
export const findByName = (
  { names }: Pick<Catalog, "names">,
  schema?: string,
  name?: string,
): TableName | undefined => names.find((each) => each.schema === schema && each.name === name);

/** An index leads with these columns, in any order, and covers every row. */
export function isIndexed(table: Table, columns: string[]): boolean {
  return table.indexes.some(
    (index) =>
      !index.partial && columns.every((name) => index.columns.slice(0, columns.length).includes(name)),
  );
}

/** No two rows have the same values in these columns. */
export const isUnique = (table: Table, columns: string[]): boolean =>
  table.indexes.some(
    (index) =>
      index.unique && !index.partial && index.columns.every((name) => name && columns.includes(name)),
  );

/** The same, with its inheritance children, which no index of its own covers. */
export const isUniqueThroughout = (table: Table, columns: string[]): boolean =>
  isUnique(table, columns) && (table.partitioned || table.descendants.length === 0);

/** Joined to `pg_attribute`, `base` is the column's type beneath any number of domains. */
export const BASE_TYPE = sql.raw(`lateral (
  with recursive types as (
    select oid, typname, typbasetype, greatest(atttypmod, typtypmod) as length from pg_type where oid = atttypid
    union all
    select t.oid, t.typname, t.typbasetype, greatest(length, t.typtypmod) from types join pg_type t on t.oid = types.typbasetype)
  select * from types where typbasetype = 0) as base`);

const columnNames = (table: string, numbers: string) =>
  sql.raw(`array(
    select a.attname from unnest(${numbers}) with ordinality as k(number, position)
    left join pg_attribute a on a.attrelid = ${table} and a.attnum = k.number
    order by k.position)`);

/** `_json` is the constraint as JSON, for the columns that older servers lack. */
const RESET_COLUMNS = `coalesce(translate(_json ->> 'confdelsetcols', '[]', '{}')::int2[], conkey)`;

const keyAction = (code: string) =>
  sql.raw(`case when _json ->> 'conenforced' = 'false' then 'restrict'
    else case ${code} when 'c' then 'cascade' when 'n' then 'set null' when 'd' then 'set default' else 'restrict' end
    end`);

/** By `pg_trigger`'s bit for the event, beside those of BEFORE (2) and FOR EACH ROW (1), and `pg_rewrite`'s code. */
const intercepts = (bit: number, code: string) =>
  sql.raw(`exists (
    select from pg_trigger where tgrelid = any(array(table family)) and tgenabled <> 'D' and tgtype & ${bit + 3} = ${bit + 3}
    union all select from pg_rewrite where ev_class = c.oid and ev_type = '${code}')`);

/** `events` are bits of `pg_trigger.tgtype`, and `codes` are values of `pg_rewrite.ev_type`. */
const fires = (events: number, codes: string) =>
  sql.raw(`exists (
    select from pg_trigger
    where tgrelid = any(array(table family)) and tgenabled <> 'D' and not tgisinternal and tgtype & ${events} <> 0
    union all select from pg_trigger
    where tgrelid = any(array(table family)) and tgenabled <> 'D' and tgparentid <> 0 and tgconstrrelid = 0 and tgtype & ${events} <> 0
    union all select from pg_rewrite where ev_class = c.oid and strpos('${codes}', ev_type::text) > 0)`);

/** Where one parent has most of `pg_inherits`, the planner reads it whole, so a leaf does not ask. */
const childrenOf = (table: string) =>
  sql.raw(`unnest(array(
    select inhrelid from pg_inherits
    where inhparent = ${table}.oid and (select relhassubclass from pg_class where oid = ${table}.oid)))`);

/** Every lookup can use an index, so that reading all the tables is linear. `pg_constraint` has none on `confrelid`. */
function readTables(tx: Transaction, oids: string[]): Promise<Table[]> {
  return tx.rows<Table>(sql`
    select described.* from unnest(${`{${oids.join()}}`}::oid[]) as wanted (oid), lateral (
    with recursive target as (
      select wanted.oid
    ), descendants as (
      select ${childrenOf("target")} as oid from target
      union select ${childrenOf("descendants")} from descendants
    ), ancestors as (
      select inhparent as oid from pg_inherits where inhrelid = wanted.oid
      union select inhparent from ancestors join pg_inherits on inhrelid = ancestors.oid
    ), family as (
      select oid from target
      union select oid from descendants
      union select relid from target, pg_partition_ancestors(target.oid)
    ), keys as (
      select conname as name, conrelid::text as child, confrelid::text as parent,
        ${columnNames("conrelid", "conkey")} as "childColumns",
        ${columnNames("confrelid", "confkey")} as "parentColumns",
        ${columnNames("conrelid", RESET_COLUMNS)} as "resetColumns",
        ${keyAction("confdeltype")} as "onDelete", ${keyAction("confupdtype")} as "onUpdate",
        _json ->> 'conenforced' is distinct from 'false' as enforced,
        _json ->> 'conperiod' is not distinct from 'true' as temporal
      from pg_constraint, to_jsonb(pg_constraint) as _json
      where contype = 'f' and conparentid = 0
        and pg_constraint.oid = any(array(
          select objid from pg_depend
          where refclassid = 'pg_class'::regclass and refobjid = any(array(table family))
            and classid = 'pg_constraint'::regclass))
    ), indexes as (
      select i.*, ${columnNames("indrelid", "(indkey::int2[])[0:indnkeyatts - 1]")} as columns
      from pg_index i
      join pg_class c on c.oid = i.indexrelid
      join pg_am am on am.oid = c.relam
      where i.indrelid = (table target) and i.indisvalid and am.amname = 'btree'
    )
    select c.oid::text, n.nspname as schema, c.relname as name, pg_table_is_visible(c.oid) as visible,
      c.relkind = 'p' as partitioned, c.relnatts as "lastColumnNumber",
      to_json(array(
        select distinct attname from pg_partitioned_table join pg_attribute on attrelid = partrelid and attnum = partattrs[0]
        where (partrelid = c.oid or partrelid in (table descendants)) and partstrat = 'r' and partnatts = 1)) as "rangeColumns",
      to_json(array(
        select distinct attname from pg_depend join pg_attribute on attrelid = objid and attnum = objsubid
        where c.relkind = 'p' and classid = 'pg_class'::regclass and objid = any(c.oid || array(table descendants))
          and refobjid = objid and deptype = 'i')) as "partitionColumns",
      (select coalesce(sum(greatest(reltuples, 0)::float8), 0) from pg_class
        where oid = any(c.oid || array(table descendants)) and relkind = 'r') as "estimatedRows",
      ${rowBytesOf(sql`table target union all table descendants`)} as "rowBytes",
      row_security_active(c.oid) as "rowSecurity", c.relforcerowsecurity as "rowSecurityForced",
      has_any_column_privilege(c.oid, 'UPDATE') as lockable,
      has_table_privilege(c.oid, 'SELECT') and has_schema_privilege(n.oid, 'USAGE') and not row_security_active(c.oid) as readable,
      ${definitionOf(sql`c.oid`, sql`c.oid || array(table descendants)`)} as definition,
      ${fires(4 + 8 + 16, "234")} as "hasTriggers", ${fires(8, "4")} as "firesOnDelete",
      exists (select from pg_trigger
        where tgrelid = any(array(table family)) and tgconstrrelid <> 0 and tgenabled = 'D' and tgtype & 8 <> 0) as "hasDisabledKeys",
      to_json(array(select oid::text from ancestors)) as ancestors,
      to_json(array(
        select json_build_object('name', inhrelid::regclass::text, 'parent', inhparent::regclass::text)
        from pg_inherits where inhrelid = any(array(table descendants)) and inhdetachpending)) as "halfDetached",
      json_build_object('delete', ${intercepts(8, "4")}, 'update', ${intercepts(16, "2")}) as intercepts,
      to_json(array(select oid::text from descendants)) as descendants,
      to_json(array(
        select oid::regclass::text from descendants join pg_class using (oid) where relkind = 'f')) as "foreignMembers",
      exists (
        select from pg_index where indrelid = any(array(table family)) and (indisunique or indisexclusion)) as "canConflict",
      to_json(array(
        select json_build_object(
          'name', attname, 'number', attnum, 'type', format_type(base.oid, -1), 'fullType', format_type(atttypid, atttypmod),
          'baseType', base.typname, 'notNull', attnotnull, 'asOutput', base.typname = 'bpchar' and base.length < 0,
          'collation', (select format('%s.%I', collnamespace::regnamespace, collname) from pg_collation where oid = attcollation and collname <> 'default'),
          'generated', attgenerated <> '', 'hasDefault', atthasdef or attidentity <> '',
          'default', (select pg_get_expr(adbin, adrelid) from pg_attrdef where adrelid = attrelid and adnum = attnum))
        from pg_attribute, ${BASE_TYPE}
        where attrelid = c.oid and attnum > 0 and not attisdropped
        order by attnum)) as columns,
      coalesce((
        select to_json(columns) from indexes
        where indisunique and indpred is null and indexprs is null and not exists (
          select from pg_attribute where attrelid = c.oid and attname = any(columns)
            and (not attnotnull or exists (
              select from pg_constraint
              where conrelid = c.oid and contype = 'n' and conkey[1] = attnum and not convalidated)))
        order by indisprimary desc, indnkeyatts, indexrelid
        limit 1), '[]') as key,
      to_json(array(
        select json_build_object('columns', columns, 'partial', indpred is not null, 'unique', indisunique) from indexes)) as indexes,
      to_json(array(
        select to_json(keys) from keys where parent::oid in (table family) order by name, child)) as "referencedBy",
      to_json(array(
        select to_json(keys) from keys where child::oid in (table family) order by name, parent)) as "references"
    from pg_class c
    join pg_namespace n on n.oid = c.relnamespace
    where c.oid = (table target)) as described`);
}

export const overlaps = (a: Table, b: Table): boolean =>
  a.oid === b.oid || a.descendants.includes(b.oid) || b.descendants.includes(a.oid);

/** The same, where only the oid of the second table is known. */
export const overlapsOid = (table: Table, oid: string): boolean =>
  table.oid === oid || table.descendants.includes(oid) || table.ancestors.includes(oid);

/** Within each of these kinds, PostgreSQL compares by itself, where a cast could overflow. */
export const kindOfType = ({ baseType }: Column): string =>
  baseType.replace(/^int[248]$/, "integer").replace(/^varchar$/, "text");
