import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { Catalog, Column, ForeignKey, Table } from "../../postgres/catalog/catalog.ts";
import { columnsNamed, findByName, overlaps } from "../../postgres/catalog/catalog.ts";
import type { Change } from "../../postgres/change.ts";
import { RowFault } from "../../postgres/client/errors.ts";
import { all, cast, column, fragment, integer, list, name, paired } from "../../postgres/sql.ts";
import { columnsNow, tableNow } from "../../saved/layout.ts";
import type { UndoRecord } from "../../saved/restorable.ts";

/** An undo record's change, held against the table as it is now. */
export interface Reversal {
  change: Change;
  table: Table;
  /** In the order of the record. */
  columns: Column[];
  /** The keys and `belongsTo` by which the saved values refer to other rows. */
  parents: ParentLink[];
}

export interface ParentLink {
  parent: Table;
  childColumns: string[];
  parentColumns: string[];
  /** Absent from a `belongsTo`. */
  key?: ForeignKey;
  where?: string;
}

/** A record that can be restored. */
export interface Entry extends UndoRecord, Reversal {
  /** The keys into its table whose rows the run could have saved. A table that came after the run has none. */
  childKeys: ForeignKey[];
}

/** A relation of `(_record, _position, _root, _before, _after)`. */
export type Saved = SQL;

const missing = (what: string): RowFault =>
  new RowFault(`${what} no longer exists. Put it back under that name, then restore again.`);

/** Throws a `RowFault` where the rows have nowhere to go, or a value of theirs has not. */
export async function reversalOf(catalog: Catalog, change: Change): Promise<Reversal> {
  const [lost] = change.lost ?? [];
  if (lost)
    throw new RowFault(
      `a migration dropped column "${lost}" from the partition while it was set aside, so its values are gone`,
    );
  const table = await tableNow(catalog, change);
  if (!table) throw missing(`table "${change.schema}.${change.table}"`);
  const columns = columnsNow(table, change).map((found, index) => {
    // Restoring the row without it would lose its value for good.
    if (!found) throw missing(`column "${change.columns[index]}" of "${table.name}"`);
    return found;
  });

  const parents: ParentLink[] = [];
  for (const key of table.references) parents.push({ ...key, key, parent: await catalog.table(key.parent) });
  for (const link of change.belongsTo ?? []) {
    const found = findByName(catalog, link.schema, link.table);
    if (found) parents.push({ ...link, parent: await catalog.table(found.oid) });
  }
  const restored = columns.filter(
    (_, index) => !change.written || change.written.includes(change.columns[index] ?? ""),
  );
  const isRestored = ({ childColumns }: ParentLink): boolean =>
    childColumns.every((name) => columns.some((each) => each.name === name)) &&
    restored.some(({ name }) => childColumns.includes(name));
  return { change, table, columns, parents: change.kind === "insert" ? [] : parents.filter(isRestored) };
}

/** `row` is `_before` or `_after`. */
export const savedText = (row: SQL, { columns }: Reversal, wanted: Column): SQL =>
  sql`${row}[${integer(columns.indexOf(wanted) + 1)}]`;
export const savedValue = (row: SQL, reversal: Reversal, wanted: Column): SQL =>
  cast(savedText(row, reversal, wanted), wanted.type);

/** The key's columns, where the record has them all. */
export function keyColumns({ table, columns }: Reversal): Column[] {
  const key = columns.filter(({ name }) => table.key.includes(name));
  return key.length === table.key.length ? key : [];
}

/** The saved rows with their table's columns and name, beside `_saved_record`, `_saved_position` and `_saved_root`. */
export function asTableRows(reversal: Reversal, saved: Saved): SQL {
  const values = reversal.columns.map(
    (each) => sql`${savedValue(sql`_before`, reversal, each)} as ${name(each.name)}`,
  );
  return sql`(select _record as _saved_record, _position as _saved_position, _root as _saved_root, ${list(values)}
    from ${saved} as _saved) as ${name(reversal.table.name)}`;
}

/** The columns in which `referring` gives a link's values, as text. */
export const linkColumns = ({ parentColumns }: ParentLink): string =>
  parentColumns.map((_, index) => `_link_${index}`).join(", ");

/** A query for `(_record, _position, _root)` and the `linkColumns`, which compare as the parent's own do. */
function linkValues(
  reversal: Reversal,
  saved: Saved,
  link: ParentLink,
  names: string[],
  where?: string,
): SQL {
  const referred = columnsNamed(link.parent, link.parentColumns);
  const values = columnsNamed(reversal.table, names).map(
    (each, index) =>
      sql`${inOneSpelling(column(reversal.table.name, each.name), each, referred[index])} collate ${sql.raw(referred[index]?.collation ?? '"C"')}`,
  );
  return sql`select _saved_record as _record, _saved_position as _position, _saved_root as _root,
      ${list(values.map((value, index) => sql`${value} as ${name(`_link_${index}`)}`))}
    from ${asTableRows(reversal, saved)}
    where ${all([...values.map((value) => sql`${value} is not null`), where ? fragment(where) : undefined])}`;
}

/** A key takes `Bob` for `bob` where it is a citext, and `1.0` for `1`. */
function inOneSpelling(value: SQL, { baseType }: Column, referred?: Column): SQL {
  if (referred?.baseType === "citext") return sql`lower(${value}::text)`;
  return baseType === "numeric" ? sql`trim_scale(${value})::text` : sql`${value}::text`;
}

/** The links by which the rows of `child` can refer to those that `parent` would put back. */
export const linksBetween = (child: Reversal, { table, columns, change }: Reversal): ParentLink[] =>
  child.parents.filter(
    ({ parent, parentColumns }) =>
      change.kind !== "insert" &&
      overlaps(parent, table) &&
      parentColumns.every((name) => columns.some((each) => each.name === name)) &&
      (!change.written || parentColumns.some((name) => change.written?.includes(name))),
  );

/** A query for pairs of saved rows: `(_record, _position, _root)` of a child, and `_to_record`, `_to_position` and `_to_root` of its parent. */
export function referring(
  [child, children]: [Reversal, Saved],
  [parent, parents]: [Reversal, Saved],
  link: ParentLink,
): SQL {
  const theirs = sql`select _record as _to_record, _position as _to_position, _root as _to_root, ${sql.raw(linkColumns(link))}
    from (${linkValues(parent, parents, link, link.parentColumns)}) as _parents`;
  return sql`select * from ${paired(linkValues(child, children, link, link.childColumns, link.where), theirs, linkColumns(link))} as _pairs
    where _record is not null and _to_record is not null`;
}
