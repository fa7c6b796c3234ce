/* The statements that reverse some saved rows. Each throws a `RowFault`, or the database's own error, unless the reversal is exact. */

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { components } from "../../core/components.ts";
import type { Counters } from "../../postgres/account.ts";
import { readAccount, readCounters } from "../../postgres/account.ts";
import type { Catalog, Column } from "../../postgres/catalog/catalog.ts";
import { overlaps } from "../../postgres/catalog/catalog.ts";
import type { Change, Generated } from "../../postgres/change.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { checkConstraints } from "../../postgres/client/database.ts";
import { RowFault } from "../../postgres/client/errors.ts";
import { isAt, rowSetFrom } from "../../postgres/rows.ts";
import {
  aliased,
  all,
  asText,
  cast,
  constant,
  fragment,
  image,
  integer,
  list,
  name,
  paired,
  qualified,
  unionAll,
} from "../../postgres/sql.ts";
import { matching, pairsOf } from "../../rule/pairs.ts";
import { noLongerGenerated } from "../../saved/layout.ts";
import type { SavedPart } from "../../saved/restorable.ts";
import { savedPart } from "../../saved/restorable.ts";
import type { Placed } from "./read-back.ts";
import { agrees, hasKeyOf, readBack } from "./read-back.ts";
import type { Entry, Reversal, Saved } from "./reversal.ts";
import { keyColumns, linksBetween, savedText, savedValue } from "./reversal.ts";
import { refuseLosses, removeAdditions } from "./triggers.ts";

/** Some of one record's rows. */
export interface Portion {
  entry: Entry;
  part: SavedPart;
}

const savedOf = ({ entry, part }: Portion): Saved => savedPart(entry, part);
export const hasAnyTriggers = (portions: Portion[]): boolean =>
  portions.some(({ entry }) => entry.table.hasTriggers);

/** Returns how many rows each portion had, and the rows that a later trigger could still spoil. */
export async function putBack(
  tx: Transaction,
  catalog: Catalog,
  portions: Portion[],
): Promise<{ counts: Map<Portion, number>; placed: Placed[] }> {
  const counts = new Map<Portion, number>();
  let placed: Placed[] = [];
  const before = hasAnyTriggers(portions) ? await readCounters(tx) : undefined;
  const accountSince = (counters: Counters) => readAccount(tx, counters, { firesDeferred: false });
  /** How many rows our own statements have added to each portion's table. */
  const added = new Map<Portion, number>();
  tx.later(sql`set constraints all deferred`);

  // A delete is a policy's last action, so its rows come back first.
  const deletions = portions.filter(({ entry }) => entry.change.kind === "delete");
  for (const stage of (before ? parentsFirst(deletions) : [deletions]).filter(({ length }) => length > 0)) {
    for (const [portion, done] of await reinsert(tx, stage, before !== undefined)) {
      counts.set(portion, done.rows);
      added.set(portion, done.rows);
      if (done.placed) placed.push(done.placed);
    }
    if (before) await removeAdditions(tx, catalog, added, await accountSince(before));
  }

  const others = portions.filter((portion) => !deletions.includes(portion));
  if (others.length > 0) placed = await readBack(tx, placed);
  for (const portion of others) {
    const { change, table } = portion.entry;
    const done = await (change.kind === "update" ? revert(tx, portion) : withdraw(tx, catalog, portion));
    counts.set(portion, done.rows);
    added.set(portion, -(done.removed ?? 0));
    placed = [...placed.filter(({ reversal }) => !overlaps(table, reversal.table)), ...(done.placed ?? [])];
  }

  // Deferred triggers fire only now.
  await checkConstraints(tx);
  placed = await readBack(tx, placed);
  if (before) refuseLosses(added, await accountSince(before));
  return { counts, placed };
}

interface Reversed {
  rows: number;
  removed?: number;
  placed?: Placed[];
}

/** Tables whose rows refer to each other share a stage. One with triggers comes early, before the tables that those may fill. */
const parentsFirst = (portions: Portion[]): Portion[][] =>
  components(
    portions.toSorted((a, b) => Number(b.entry.table.hasTriggers) - Number(a.entry.table.hasTriggers)),
    (child) => portions.filter((parent) => linksBetween(child.entry, parent.entry).length > 0),
  );

const writable = ({ columns }: Reversal): Column[] => columns.filter(({ generated }) => !generated);

function insertionOf(reversal: Reversal, saved: Saved): SQL {
  const { table, change } = reversal;
  const values = [
    ...writable(reversal).map((column) => ({
      column,
      value: savedValue(sql`_saved._before`, reversal, column),
    })),
    ...noLongerGenerated(table, change).map(({ column, was }) => ({
      column,
      value: cast(generatedText(change, was), column.type),
    })),
  ];
  return sql`insert into ${qualified(table)} as _row (${list(values.map(({ column }) => name(column.name)))}) overriding system value
    select ${list(values.map(({ value }) => value))} from ${saved} as _saved`;
}

/** The value that the row of `_saved` had, worked out from its columns under the names and types that they had then. */
function generatedText({ columns, source }: Change, { expression, type, reads }: Generated): SQL {
  const old = reads.map(
    (each) =>
      sql`${cast(sql`_saved._before[${integer(columns.indexOf(each.name) + 1)}]`, each.type)} ${sql.raw(each.collation ? `collate ${each.collation}` : "")} as ${name(each.name)}`,
  );
  const tableoid = sql`${constant(source?.oid ?? null, "oid")} as tableoid`;
  return sql`(select ${cast(fragment(expression), type)}::text from (select ${list([tableoid, ...old])}) as _old)`;
}

const hashOf = (row: SQL): SQL => sql`hash_array_extended(${row} collate "C", 0)`;

/**
 * One statement, at whose end the keys are checked, so that rows which point at each other come back. Where no trigger
 * can have touched them since, a hash of what it wrote settles that they are exact. Otherwise they are `placed`, to be read back.
 */
async function reinsert(
  tx: Transaction,
  portions: Portion[],
  mayBeTouched: boolean,
): Promise<Map<Portion, { rows: number; placed?: Placed }>> {
  const isKeyless = ({ entry }: Portion): boolean => keyColumns(entry).length === 0;
  const definitions = portions.flatMap((portion, index) => {
    const [saved, inserted] = [name(`_saved_${index}`), name(`_inserted_${index}`)];
    return [
      sql`${saved} as materialized (select _before from ${savedOf(portion)} as _saved ${isKeyless(portion) ? sql`order by _position` : sql``})`,
      sql`${inserted} as (${insertionOf(portion.entry, saved)} returning tableoid, ctid, ${hashOf(image("_row", portion.entry.columns))} as _hash)`,
    ];
  });
  const summaries = portions.map(
    (
      portion,
      index,
    ) => sql`select ${integer(index)} as place, _saved.rows, _inserted.rows as inserted, _saved.hash = _inserted.hash as "isSame", oids, tids
      from (select count(*) as rows, sum(${hashOf(sql`_before`)}) as hash from ${name(`_saved_${index}`)}) as _saved,
        (select count(*) as rows, sum(_hash) as hash,
          ${isKeyless(portion) ? sql`array_agg(tableoid)::text as oids, array_agg(ctid)::text as tids` : sql`null as oids, null as tids`}
        from ${name(`_inserted_${index}`)}) as _inserted`,
  );
  const found = await tx.rows<{
    rows: number;
    inserted: number;
    isSame: boolean | null;
    oids: string | null;
    tids: string;
  }>(sql`with ${list(definitions)} ${unionAll(summaries)} order by place`);

  return new Map(
    portions.map((portion, index) => {
      const { rows = 0, inserted = 0, isSame = null, oids = null, tids = "" } = found[index] ?? {};
      if (inserted < rows) throw new RowFault("a trigger turned the row away");
      const columns = writable(portion.entry);
      const placed = {
        reversal: portion.entry,
        expected: savedOf(portion),
        columns,
        required: columns,
        addresses: oids ? rowSetFrom(oids, tids) : undefined,
      };
      return [portion, { rows, placed: rows > 0 && (mayBeTouched || !isSame) ? placed : undefined }];
    }),
  );
}

/** `_saved`, and `_pairs`: each saved row with a row whose `columns` are still as the run left them. */
function asLeft(reversal: Reversal, saved: Saved, columns: Column[]): SQL {
  if (keyColumns(reversal).length > 0) {
    return sql`_saved as materialized ${saved}, _pairs as materialized (
      select _saved.*, _row.tableoid as _oid, _row.ctid as _tid from _saved join ${aliased(reversal.table, "_row")}
      on ${all([hasKeyOf(reversal, sql`_saved._after`), ...columns.map((each) => agrees(reversal, sql`_saved._after`, each))])})`;
  }
  // Without a key, rows can be alike. Numbering both sides pairs them off.
  const [now, left] = [image("_row", reversal.columns), retyped(reversal, sql`_after`)];
  const numbered = sql`select *, ${left} as _image, row_number() over (partition by _after) as _twin from _saved`;
  const found = sql`select tableoid as _oid, ctid as _tid, ${now} as _image, row_number() over (partition by ${now}) as _twin
    from ${aliased(reversal.table, "_row")} where (${now} in (select ${left} from _saved)) is true`;
  return sql`_saved as materialized ${saved}, _pairs as materialized (
    select * from ${paired(numbered, found, "_image, _twin")} as _each where _position is not null and _tid is not null)`;
}

/** A record's array, as this transaction would write it. */
const retyped = (reversal: Reversal, row: SQL): SQL =>
  sql`array[${list(reversal.columns.map((each) => (each.asOutput ? savedText(row, reversal, each) : sql`${savedValue(row, reversal, each)}::text`)))}]`;

/** Of `_saved`: some row has its old values already, as when `on update cascade` has followed its parent. */
function isBack(reversal: Reversal, columns: Column[]): SQL {
  const rows = aliased(reversal.table, "_row");
  if (keyColumns(reversal).length === 0)
    return sql`(${retyped(reversal, sql`_before`)} in (select ${image("_row", reversal.columns)} from ${rows})) is true`;
  return sql`exists (select from ${rows}
    where ${all([hasKeyOf(reversal, sql`_saved._before`), ...columns.map((each) => agrees(reversal, sql`_saved._before`, each))])})`;
}

/** Puts overwritten values back, unless any has been written since. What a trigger wrote beside them goes back too, where it still stands. */
async function revert(tx: Transaction, portion: Portion): Promise<Reversed> {
  const { entry } = portion;
  const { table, change } = entry;
  const written = entry.columns.filter((_, index) => change.written?.includes(change.columns[index] ?? ""));
  const key = keyColumns(entry);
  const beside = table.intercepts.update
    ? writable(entry).filter((each) => !written.includes(each) && !key.includes(each))
    : [];
  const [before, after] = [sql`_pairs._before`, sql`_pairs._after`];
  const wanted = (each: Column): SQL =>
    beside.includes(each)
      ? sql`case when ${agrees(entry, after, each)} then ${savedText(before, entry, each)} else ${asText("_row", each)} end`
      : savedText(before, entry, each);
  const isRewritten = (each: Column): SQL =>
    sql`${savedText(sql`_before`, entry, each)} is distinct from ${savedText(sql`_after`, entry, each)}`;

  const [done] = await tx.rows<{
    rows: number;
    missed: number;
    rewritten: boolean[];
    expected: string | null;
    oids: string;
    tids: string;
  }>(sql`
    with ${asLeft(entry, savedOf(portion), written)},
    _wanted as materialized (
      select _pairs._position, _pairs._oid, _pairs._tid, array[${list(entry.columns.map(wanted))}] as _before
      from _pairs join ${aliased(table, "_row")} on ${isAt("_row", "_pairs")}),
    _reverted as (
      update ${aliased(table, "_row")} set ${list(written.map((each) => sql`${name(each.name)} = ${savedValue(sql`_wanted._before`, entry, each)}`))}
      from _wanted where ${isAt("_row", "_wanted")} returning _wanted._position, _wanted._before, _row.tableoid, _row.ctid)
    select (select count(*) from _saved) as rows,
      (select count(*) from _saved where (_position in (select _position from _reverted)) is not true and not ${isBack(entry, written)}) as missed,
      (select to_json(array[${list(beside.map((each) => sql`bool_or(${isRewritten(each)})`))}]::boolean[]) from _saved limit 1) as rewritten,
      ${table.hasTriggers ? sql`json_agg(json_build_object('_position', _position, '_before', _before))::text` : sql`null`} as expected,
      array_agg(tableoid order by _position)::text as oids, array_agg(ctid order by _position)::text as tids
    from _reverted ${table.hasTriggers ? sql`` : sql`where false`}`);
  if (!done || done.missed > 0)
    throw new RowFault(
      "the row has been changed or deleted since the run, or a trigger turned the change away",
    );

  if (!done.expected) return { rows: done.rows };
  const expected = sql`(select * from json_to_recordset(${done.expected}::json) as _expected (_position int, _before text[]))`;
  const columns = [...written, ...beside.filter((_, index) => done.rewritten[index])];
  const addresses = key.length > 0 ? undefined : rowSetFrom(done.oids, done.tids);
  const placed = await readBack(tx, [{ reversal: entry, expected, addresses, columns, required: written }]);
  return { rows: done.rows, placed };
}

/** Removes rows that the run inserted. One that is gone already is no conflict; one that has changed is. */
async function withdraw(tx: Transaction, catalog: Catalog, portion: Portion): Promise<Reversed> {
  const { entry } = portion;
  const pairs = asLeft(entry, savedOf(portion), entry.columns);
  for (const key of entry.table.referencedBy) {
    const child = await catalog.table(key.child);
    const newer = await tx.rows(sql`with ${pairs}
      select from _pairs join ${aliased(entry.table, "_parent")} on ${isAt("_parent", "_pairs")}
      join ${aliased(child, "_child")} on ${matching(pairsOf(key), "_child", "_parent")} limit 1`);
    if (newer.length > 0) throw new RowFault(`a row in "${child.name}" now refers to the copy`);
  }
  const present =
    keyColumns(entry).length > 0
      ? sql`_saved join ${aliased(entry.table, "_row")} on ${hasKeyOf(entry, sql`_saved._after`)}`
      : sql`_pairs`;
  const [done] = await tx.rows<{ rows: number; removed: number; isChanged: boolean }>(sql`with ${pairs},
    _withdrawn as (delete from ${aliased(entry.table, "_row")} using _pairs where ${isAt("_row", "_pairs")} returning 1)
    select (select count(*) from _saved) as rows, (select count(*) from _withdrawn) as removed,
      (select count(*) from _withdrawn) < (select count(*) from ${present}) as "isChanged"`);
  if (!done || done.isChanged) throw new RowFault("the copy has been changed since the run");
  return done;
}
