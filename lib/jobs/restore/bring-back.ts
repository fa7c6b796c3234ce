import { type SQL, sql } from "drizzle-orm";
import { asFailure } from "../../core/errors.ts";
import { retrying } from "../../core/retry.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { checkConstraints } from "../../postgres/client/database.ts";
import { isBusy, RowFault } from "../../postgres/client/errors.ts";
import { countRows } from "../../postgres/rows.ts";
import { column, list, name, qualified, text } from "../../postgres/sql.ts";
import type { AsideRecord } from "../../saved/aside.ts";
import { asideTable } from "../../saved/aside.ts";
import { asideTables } from "../../state/schema.ts";

/** Attaches a partition again under its old name, or else moves its rows into its table. Returns how many came back. */
export async function bringBack(database: Database, record: AsideRecord): Promise<number> {
  const attempt = (way: typeof attach): Promise<number> =>
    retrying(
      () =>
        database.transaction(
          async (tx) => {
            if ((await tx.affect(sql`delete from ${asideTables} where id = ${record.id}`)) === 0) return 0;
            const rows = await countRows(tx, asideTable(record));
            await way(tx, record);
            return rows;
          },
          { lockTimeoutMs: 50 },
        ),
      isBusy,
    );
  return attempt(attach).catch((error: unknown) => {
    if (asFailure(error).kind !== "permanent") throw error;
    // Another partition may have its range or its name by now. If this fails too, the first error says more.
    return attempt(moveRows).catch(() => Promise.reject(error));
  });
}

async function attach(tx: Transaction, record: AsideRecord): Promise<void> {
  const { origin } = record;
  const [moved, table] = [`aside_${record.id}`, qualified(origin)];
  const statements = [
    ...(await alterations(tx, record)).map(
      (clause) => sql`alter table ${asideTable(record)} ${sql.raw(clause)}`,
    ),
    sql`alter table ${asideTable(record)} set schema ${name(origin.schema)}`,
    sql`alter table ${column(origin.schema, moved)} rename to ${name(origin.name)}`,
    ...origin.indexes.map(
      (index, at) => sql`alter index ${column(origin.schema, `${moved}_${at}`)} rename to ${name(index)}`,
    ),
    ...origin.keys.map(
      (key) => sql`alter table ${table} add constraint ${name(key.name)} ${sql.raw(key.definition)}`,
    ),
    sql`alter table ${qualified(origin.parent)} attach partition ${table} ${sql.raw(origin.bound)}`,
  ];
  await Promise.all(statements.map(tx.affect));
}

/** The clauses of ALTER TABLE that give it its table's present columns and checks. */
async function alterations(tx: Transaction, { id, origin }: AsideRecord): Promise<string[]> {
  const aside = sql`${text(`retention.aside_${id}`)}::regclass`;
  const parent = sql`format('%I.%I', ${text(origin.parent.schema)}, ${text(origin.parent.name)})::regclass`;
  const columnsOf = (table: SQL): SQL => sql`(
    select attnum, attname, attnotnull, attgenerated, format_type(atttypid, -1) as base,
      concat_ws(' collate ', format_type(atttypid, atttypmod), nullif(attcollation, 0)::regcollation) as type,
      (select case attgenerated when '' then 'default ' || value
          else 'generated always as (' || value || ') ' || case attgenerated when 's' then 'stored' else 'virtual' end end
        from pg_attrdef, pg_get_expr(adbin, adrelid) as value where adrelid = attrelid and adnum = attnum) as filling
    from pg_attribute where attrelid = ${table} and attnum > 0 and not attisdropped)`;
  const [columns, checks] = await Promise.all([
    tx.rows<{ name: string; clause: string | null }>(sql`
      select attname as name, case
        when old.type is null then concat_ws(' ', 'add column', quote_ident(attname), new.type, new.filling, case when new.attnotnull then 'not null' end)
        when new.type is not null then concat_ws(', ',
          case when new.type <> old.type then format('alter %1$I type %2$s using %1$I::text::%3$s', attname, new.type, new.base) end,
          case when new.attnotnull and not old.attnotnull then format('alter %I set not null', attname) end)
        when old.attgenerated <> '' then format('drop column %I', attname)
        end as clause
      from ${columnsOf(parent)} as new full join ${columnsOf(aside)} as old using (attname) order by new.attnum nulls first`),
    tx.rows<{ clause: string }>(sql`
      select format('add constraint %I %s', conname, pg_get_constraintdef(oid)) as clause from pg_constraint
      where conrelid = ${parent} and contype = 'c' and conname not in (select conname from pg_constraint where conrelid = ${aside})`),
  ]);
  // It may only have been renamed: attaching without it would lose its values for good.
  const lost = columns.find(({ clause }) => clause === null);
  if (lost)
    throw new RowFault(
      `column "${lost.name}" of "${origin.parent.name}" no longer exists. Put it back under that name, then restore again.`,
    );
  return [...columns, ...checks].flatMap(({ clause }) => clause || []);
}

async function moveRows(tx: Transaction, record: AsideRecord): Promise<void> {
  const stored = await tx.rows<{ name: string }>(sql`select attname as name from pg_attribute
    where attrelid = ${text(`retention.aside_${record.id}`)}::regclass and attnum > 0 and not attisdropped and attgenerated = ''`);
  const columns = list(stored.map((each) => name(each.name)));
  const short = await tx.rows(sql`with _moved as (
      insert into ${qualified(record.origin.parent)} (${columns}) overriding system value select ${columns} from ${asideTable(record)} returning 1)
    select where (select count(*) from _moved) < (select count(*) from ${asideTable(record)})`);
  if (short.length > 0) throw new RowFault("a trigger turned a row away");
  await checkConstraints(tx);
  await tx.affect(sql`drop table ${asideTable(record)}`);
}
