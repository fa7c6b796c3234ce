/*
 * Attaches a partition that was set aside. ATTACH would build its indexes and test its rows under locks on live
 * tables, so all that is done beforehand, while nobody else uses it.
 */

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { asFailure } from "../../core/errors.ts";
import { groupBy } from "../../core/lists.ts";
import { retrying } from "../../core/retry.ts";
import { BATCH_LOCK_TIMEOUT_MS } from "../../engine/batch/commit.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { isBusy, RowFault } from "../../postgres/client/errors.ts";
import { countRows } from "../../postgres/rows.ts";
import { column, name, qualified, text } from "../../postgres/sql.ts";
import type { AsideRecord } from "../../saved/aside.ts";
import { asideName, asideTable, changeOfAside, indexesOf, strip } from "../../saved/aside.ts";
import { asideTables, undoChanges } from "../../state/schema.ts";
import type { IndexDefinition, PartitionOrigin } from "../../state/types.ts";

const BOUNDS = name("pg_retention_bounds");

/** Gives way to the application, as a batch does. */
const briefly = <T>(database: Database, work: (tx: Transaction) => Promise<T>): Promise<T> =>
  retrying(() => database.transaction(work, { lockTimeoutMs: BATCH_LOCK_TIMEOUT_MS }), isBusy);

const selfOf = (record: AsideRecord): SQL => sql`${text(asideName(record))}::regclass`;
const parentOf = ({ origin: { parent } }: AsideRecord): SQL =>
  sql`format('%I.%I', ${text(parent.schema)}, ${text(parent.name)})::regclass`;
const alter = (tx: Transaction, record: AsideRecord, clause: SQL): Promise<number> =>
  tx.affect(sql`alter table ${asideTable(record)} ${clause}`);

/** Returns how many rows came back, or undefined where it no longer fits its table. */
export async function attach(database: Database, record: AsideRecord): Promise<number | undefined> {
  try {
    const rows = await database.transaction((tx) => build(tx, record), {
      statementTimeoutMs: LONGEST_BUILD_MS,
    });
    for (const key of await briefly(database, (tx) => addForeignKeys(tx, record)))
      await database.transaction((tx) => alter(tx, record, sql`validate constraint ${name(key)}`), {
        statementTimeoutMs: LONGEST_BUILD_MS,
      });
    return (await briefly(database, (tx) => putInPlace(tx, record))) ? rows : 0;
  } catch (error) {
    await briefly(database, (tx) => strip(tx, sql`to_regclass(${asideName(record)})`));
    if (asFailure(error).kind !== "permanent") throw error;
    return undefined;
  }
}

const LONGEST_BUILD_MS = 3_600_000;

/** Gives it its table's present columns, defaults, checks and indexes. Returns its number of rows. */
async function build(tx: Transaction, record: AsideRecord): Promise<number> {
  const { origin } = record;
  const [self, parent] = [selfOf(record), parentOf(record)];
  const [clauses, present, wanted] = await Promise.all([
    alterations(tx, self, parent),
    indexesOf(tx, self),
    indexesOf(tx, parent),
  ]);
  await alter(tx, record, sql`drop constraint if exists ${BOUNDS}`);
  for (const clause of clauses) await alter(tx, record, sql.raw(clause));
  if (origin.condition)
    await alter(tx, record, sql`add constraint ${BOUNDS} check (${sql.raw(origin.condition)})`);

  const isSame =
    (a: IndexDefinition) =>
    (b: IndexDefinition): boolean =>
      a.kind === b.kind && a.definition === b.definition;
  const { dropped = [] } = origin;
  for (const index of [...wanted, ...dropped.filter(({ isOwn }) => isOwn)]) {
    if (present.some(isSame(index))) continue;
    present.push({ ...index, name: "" });
    const place = dropped.findIndex(isSame(index));
    const label = name(
      `aside_${record.id}_${place >= 0 ? place : dropped.length + present.length + origin.indexes.length}`,
    );
    if (index.kind === "constraint")
      await alter(tx, record, sql`add constraint ${label} ${sql.raw(index.definition)}`);
    else
      await tx.affect(
        sql`create ${sql.raw(index.kind)} ${label} on ${asideTable(record)} ${sql.raw(index.definition)}`,
      );
  }
  return countRows(tx, asideTable(record));
}

/** Clauses of ALTER TABLE. A column that its table has lost, or has under another type, is for a restore row by row to judge. */
async function alterations(tx: Transaction, self: SQL, parent: SQL): Promise<string[]> {
  const columnsOf = (table: SQL): SQL => sql`(
    select attnum, attname, attnotnull, attgenerated, pg_get_expr(adbin, adrelid) as value,
      concat_ws(' collate ', format_type(atttypid, atttypmod), nullif(attcollation, 0)::regcollation) as type
    from pg_attribute left join pg_attrdef on adrelid = attrelid and adnum = attnum
    where attrelid = ${table} and attnum > 0 and not attisdropped)`;
  const [columns, checks] = await Promise.all([
    tx.rows<{ clause: string | null }>(sql`
      select case
        when old.type is null then concat_ws(' ', 'add column', quote_ident(attname), new.type,
          case new.attgenerated when '' then 'default ' || new.value
            else 'generated always as (' || new.value || ') ' || case new.attgenerated when 's' then 'stored' else 'virtual' end end,
          case when new.attnotnull then 'not null' end)
        when new.type = old.type then concat_ws(', ',
          case when new.attgenerated = '' then 'alter ' || quote_ident(attname) || ' set default ' || new.value end,
          case when new.attnotnull and not old.attnotnull then format('alter %I set not null', attname) end)
        when new.type is null and old.attgenerated <> '' then format('drop column %I', attname)
      end as clause
      from ${columnsOf(parent)} as new full join ${columnsOf(self)} as old using (attname) order by new.attnum nulls first`),
    tx.rows<{ clause: string }>(sql`
      select format('add constraint %I %s', conname, pg_get_constraintdef(oid)) as clause from pg_constraint
      where conrelid = ${parent} and contype = 'c' and conname not in (select conname from pg_constraint where conrelid = ${self})`),
  ]);
  if (columns.some(({ clause }) => clause === null))
    throw new RowFault("its columns are no longer those of its table");
  return [...columns, ...checks].flatMap(({ clause }) => clause || []);
}

/** Adds its own keys and checks and its table's keys, without testing a row. Returns the names of those to validate. */
async function addForeignKeys(tx: Transaction, record: AsideRecord): Promise<string[]> {
  const inherited = await tx.rows<PartitionOrigin["keys"][number]>(sql`
    select conname as name, pg_get_constraintdef(k.oid) as definition from pg_constraint k
    where conrelid = ${parentOf(record)} and contype = 'f'
      and not exists (select from pg_constraint above where above.oid = k.conparentid and above.conrelid = k.conrelid)`);
  const keys = [...groupBy([...record.origin.keys, ...inherited], (key) => key.name).values()].flatMap(
    (same) => same.slice(0, 1),
  );
  for (const key of keys) {
    const definition = sql.raw(key.definition.replace(/ NOT VALID$/, ""));
    await alter(
      tx,
      record,
      sql`drop constraint if exists ${name(key.name)}, add constraint ${name(key.name)} ${definition} not valid`,
    );
  }
  return keys.flatMap((key) => (key.definition.endsWith(" NOT VALID") ? [] : key.name));
}

/** False where another restore was quicker. */
async function putInPlace(tx: Transaction, record: AsideRecord): Promise<boolean> {
  const { origin, runId, policy } = record;
  if ((await tx.affect(sql`delete from ${asideTables} where id = ${record.id}`)) === 0) return false;
  const [moved, table] = [`aside_${record.id}`, qualified(origin)];
  const statements = [
    sql`alter table ${asideTable(record)} set schema ${name(origin.schema)}`,
    sql`alter table ${column(origin.schema, moved)} rename to ${name(origin.name)}`,
    ...origin.indexes.map(
      (index, at) =>
        sql`alter index if exists ${column(origin.schema, `${moved}_${at}`)} rename to ${name(index)}`,
    ),
    sql`alter table ${qualified(origin.parent)} attach partition ${table} ${sql.raw(origin.bound)}`,
    sql`alter table ${table} drop constraint if exists ${BOUNDS}`,
    ...(origin.triggers ?? []).map((statement) => sql.raw(statement)),
    // An empty record lets a second restore say that there is nothing left to do.
    sql`insert into ${undoChanges} (run_id, policy, change, expires_at)
      values (${runId}, ${policy}, ${JSON.stringify(changeOfAside(record, []))}::text::jsonb, ${record.expiresAt}::text::timestamptz)`,
  ];
  await Promise.all(statements.map(tx.affect));
  return true;
}

/** For rows that come back one by one. Where the name or the range is taken, they go wherever their table routes them. */
export async function makePartition(database: Database, { origin }: AsideRecord): Promise<void> {
  await briefly(database, (tx) =>
    tx.affect(
      sql`create table ${qualified(origin)} partition of ${qualified(origin.parent)} ${sql.raw(origin.bound)}`,
    ),
  ).catch((error: unknown) => asFailure(error).kind === "permanent" || Promise.reject(error));
}
