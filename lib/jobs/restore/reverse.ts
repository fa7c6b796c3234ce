import { type SQL, sql } from "drizzle-orm";
import { type RetentionError, refused } from "../../core/errors.ts";
import type { Catalog, Column, ForeignKey, Table } from "../../postgres/catalog/catalog.ts";
import { findByName } from "../../postgres/catalog/catalog.ts";
import type { Change } from "../../postgres/change.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { DatabaseError, RowFault } from "../../postgres/client/errors.ts";
import { isAt } from "../../postgres/rows.ts";
import { aliased, cast, column, image, integer, list, name, qualified } from "../../postgres/sql.ts";
import { refersTo } from "../../rule/family/links.ts";
import { matching, pairsOf } from "../../rule/join.ts";

/** A change, held against the table as it is now. */
export interface Reversal {
  change: Change;
  table: Table;
  /** In the order of the record. */
  columns: Column[];
  /** Of an insert: the keys by which newer rows could hang on it. */
  referrers: { key: ForeignKey; child: Table }[];
}

/** A relation of `(_position, _root, _before, _after)`. */
type Saved = SQL;

export async function reversalOf(catalog: Catalog, change: Change): Promise<Reversal> {
  const missing = (what: string): RetentionError =>
    refused(`${what} no longer exists. Put it back under that name, then restore again.`);
  const found = findByName(catalog, change.schema, change.table);
  if (!found) throw missing(`Table "${change.schema}.${change.table}"`);
  const table = await catalog.table(found.oid);
  const columns = change.columns.map((wanted) => {
    const present = table.columns.find(({ name }) => name === wanted);
    // It may only have been renamed: restoring without it would lose its values for good.
    if (!present) throw missing(`Column "${wanted}" of "${change.table}"`);
    return present;
  });
  const referrers: Reversal["referrers"] = [];
  for (const key of change.kind === "insert" ? table.referencedBy : []) {
    referrers.push({ key, child: await catalog.table(key.child) });
  }
  return { change, table, columns, referrers };
}

const savedValue = (row: SQL, { columns }: Reversal, wanted: Column): SQL =>
  cast(sql`${row}[${integer(columns.indexOf(wanted) + 1)}]`, wanted.type);

function insertionOf(reversal: Reversal, saved: Saved): SQL {
  const columns = reversal.columns.filter(({ generated }) => !generated);
  return sql`insert into ${qualified(reversal.table)} as _row (${list(columns.map((each) => name(each.name)))})
    overriding system value
    select ${list(columns.map((each) => savedValue(sql`_saved._before`, reversal, each)))}
    from ${saved} as _saved order by _position`;
}

/** The `_root`s of deleted rows that a unique index would not let back in. None where a trial cannot tell. */
export async function turnedAway(database: Database, reversal: Reversal, saved: Saved): Promise<string[]> {
  const key = reversal.columns.filter((each) => reversal.table.key.includes(each.name));
  if (key.length === 0) return [];
  const savedKey = list(key.map((each) => savedValue(sql`_saved._before`, reversal, each)));
  try {
    return await database.transaction(async (tx) => {
      const away = await tx.rows<{ _root: string }>(sql`
        with _inserted as (${insertionOf(reversal, saved)} on conflict do nothing
          returning ${list(key.map((each) => column("_row", each.name)))})
        select _root from ${saved} as _saved where ((${savedKey}) in (table _inserted)) is not true order by _root`);
      await tx.rollback();
      return away.map(({ _root }) => _root);
    });
  } catch (error) {
    if (error instanceof DatabaseError && error.kind === "permanent") return [];
    throw error;
  }
}

/** One statement, at whose end the keys are checked, so that rows which point at each other come back. */
export async function reinsert(tx: Transaction, deletions: [Reversal, Saved][]): Promise<void> {
  const inserts = deletions.map(
    ([reversal, saved], index) =>
      sql`${name(`_insert_${index}`)} as (${insertionOf(reversal, saved)} returning 1)`,
  );
  const isShort = deletions.map(
    ([, saved], index) =>
      sql`(select count(*) from ${name(`_insert_${index}`)}) < (select count(*) from ${saved} as _saved)`,
  );
  const short = await tx.rows(sql`with ${list(inserts)} select where true in (${list(isShort)})`);
  if (short.length > 0) throw new RowFault("a trigger turned the row away");
}

/** While a row's parent is still away, or still has other values, a row with the parent's key is a stranger, and must not be given it. */
export async function requireParents(
  tx: Transaction,
  [{ change, table }, saved]: [Reversal, Saved],
  [parents, away]: [Reversal, Saved],
): Promise<void> {
  const values = ({ columns }: Change, names: string[]): SQL =>
    list(names.map((each) => sql`_before[${integer(columns.indexOf(each) + 1)}]`));
  for (const key of table.references.filter(({ parent }) => parent === parents.table.oid)) {
    if (parents.change.written && !refersTo(key, parents.change.written)) continue;
    if (!key.childColumns.every((each) => (change.written ?? change.columns).includes(each))) continue;
    const orphans = await tx.rows(sql`select from ${saved} as _saved
      where ((${values(change, key.childColumns)})
        in (select ${values(parents.change, key.parentColumns)} from ${away} as _away)) is true
      limit 1`);
    if (orphans.length > 0) throw new RowFault(`its row in "${parents.table.name}" has not come back`);
  }
}

/** The table's rows that have the key of a saved one. */
function sameKey(reversal: Reversal, side = sql`_saved._after`): SQL | undefined {
  const key = reversal.columns.filter(({ name }) => reversal.table.key.includes(name));
  if (key.length === 0 || key.length < reversal.table.key.length) return undefined;
  return sql`(${list(key.map((each) => column("_row", each.name)))})
    in (select ${list(key.map((each) => savedValue(side, reversal, each)))} from _saved)`;
}

/** `_saved`, and `_pairs`: each saved row with a row that is still just as the run left it. */
function pairs(reversal: Reversal, saved: Saved): SQL {
  const now = image("_row", reversal.columns);
  // Without a key, rows can be alike. Numbering both sides pairs them off. New undo records have no
  // statistics, so the joins are written in the forms that the planner can only hash.
  return sql`_saved as (select *, row_number() over (partition by _after) as _twin from ${saved} as _saved),
    _found as (
      select tableoid as _oid, ctid as _tid, ${now} as _after, row_number() over (partition by ${now}) as _twin
      from ${aliased(reversal.table, "_row")}
      where ${sameKey(reversal) ?? sql`(${now} in (select _after from _saved)) is true`}),
    _pairs as materialized (select * from _saved full join _found using (_after, _twin))`;
}

/** Restoring a parent's values makes `on update cascade` restore its children's. */
function notBackYet(reversal: Reversal, saved: Saved): Saved {
  const now = image("_row", reversal.columns);
  return sql`(with _saved as ${saved}
    select * from _saved where (_before in (
      select ${now} from ${aliased(reversal.table, "_row")}
      where ${sameKey(reversal, sql`_saved._before`) ?? sql`(${now} in (select _before from _saved)) is true`})) is not true)`;
}

/** Puts overwritten values back, unless any has been written since. */
export async function revert(tx: Transaction, reversal: Reversal, saved: Saved): Promise<void> {
  const written = reversal.columns.filter(({ name }) => reversal.change.written?.includes(name));
  const left = reversal.change.follows ? notBackYet(reversal, saved) : saved;
  const missed = await tx.rows(sql`with ${pairs(reversal, left)},
    _reverted as (
      update ${aliased(reversal.table, "_row")}
      set ${list(written.map((each) => sql`${name(each.name)} = ${savedValue(sql`_pairs._before`, reversal, each)}`))}
      from _pairs where ${isAt("_row", "_pairs")} and _pairs._position is not null
      returning 1)
    select where (select count(*) from _reverted) < (select count(*) from _saved)`);
  if (missed.length > 0) throw new RowFault("the row has been changed or deleted since the run");
}

/** Removes rows that the run inserted. One that is gone already is no conflict; one that has changed is. */
export async function withdraw(tx: Transaction, reversal: Reversal, saved: Saved): Promise<void> {
  for (const { key, child } of reversal.referrers) {
    const newer = await tx.rows(sql`with ${pairs(reversal, saved)}
      select from _pairs join ${aliased(reversal.table, "_parent")} on ${isAt("_parent", "_pairs")}
      join ${aliased(child, "_child")} on ${matching(pairsOf(key), "_child", "_parent")}
      limit 1`);
    if (newer.length > 0) throw new RowFault(`a row in "${child.name}" now refers to the copy`);
  }
  const changed = await tx.rows(sql`with ${pairs(reversal, saved)},
    _withdrawn as (
      delete from ${aliased(reversal.table, "_row")} using _pairs
      where ${isAt("_row", "_pairs")} and _pairs._position is not null
      returning 1)
    select where ${sameKey(reversal) ? sql`(select count(*) from _withdrawn) < (select count(*) from _found)` : sql`false`}`);
  if (changed.length > 0) throw new RowFault("the copy has been changed since the run");
}
