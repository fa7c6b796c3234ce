import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "drizzle-orm";
import { asFailure } from "../core/errors.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import { checkConstraints } from "../postgres/client/database.ts";
import { RowFault, troubleOf } from "../postgres/client/errors.ts";
import { countRows } from "../postgres/rows.ts";
import { column, list, name, qualified, text } from "../postgres/sql.ts";
import { asideTables } from "../state/schema.ts";
import type { AsideRecord } from "./aside.ts";
import { asideTable } from "./aside.ts";

const RESTS_MS = [100, 200, 400, 800, 1_600, 3_200];

/** Attaches a partition again under its old name, or else moves its rows into its table. Returns how many came back. */
export async function bringBack(database: Database, record: AsideRecord): Promise<number> {
  const attempt = (way: typeof attach): Promise<number> =>
    patiently(() =>
      database.transaction(
        async (tx) => {
          if ((await tx.affect(sql`delete from ${asideTables} where id = ${record.id}`)) === 0) return 0;
          const rows = await countRows(tx, asideTable(record));
          await way(tx, record);
          return rows;
        },
        { lockTimeoutMs: 50 },
      ),
    );
  return attempt(attach).catch((error: unknown) => {
    if (asFailure(error).kind !== "permanent") throw error;
    // Another partition may have its range or its name by now. If this fails too, the first error says more.
    return attempt(moveRows).catch(() => Promise.reject(error));
  });
}

async function patiently<T>(work: () => Promise<T>, rests = RESTS_MS): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (troubleOf(error) !== "busy" || rests.length === 0) throw error;
    await sleep(rests[0]);
    return patiently(work, rests.slice(1));
  }
}

async function attach(tx: Transaction, record: AsideRecord): Promise<void> {
  const { origin } = record;
  const [moved, table] = [`aside_${record.id}`, qualified(origin)];
  // Columns that its table has gained since, as ADD COLUMN would have filled them.
  const added = await tx.rows<{ definition: string }>(sql`
    select concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod), 'collate ' || nullif(attcollation, 0)::regcollation,
      (select case attgenerated when '' then 'default ' || value else 'generated always as (' || value || ') stored' end
        from pg_attrdef, pg_get_expr(adbin, adrelid) as value where adrelid = attrelid and adnum = attnum),
      case when attnotnull then 'not null' end) as definition
    from pg_attribute
    where attrelid = format('%I.%I', ${text(origin.parent.schema)}, ${text(origin.parent.name)})::regclass and attnum > 0 and not attisdropped
      and attname not in (select attname from pg_attribute where attrelid = ${text(`retention.${moved}`)}::regclass)
    order by attnum`);
  const statements = [
    ...added.map(
      ({ definition }) => sql`alter table ${asideTable(record)} add column ${sql.raw(definition)}`,
    ),
    sql`alter table ${asideTable(record)} set schema ${name(origin.schema)}`,
    sql`alter table ${column(origin.schema, moved)} rename to ${name(origin.name)}`,
    ...origin.indexes.map(
      (index, at) => sql`alter index ${column(origin.schema, `${moved}_${at}`)} rename to ${name(index)}`,
    ),
    // Attaching adopts those that match its parent's.
    ...origin.keys.map(
      (key) => sql`alter table ${table} add constraint ${name(key.name)} ${sql.raw(key.definition)}`,
    ),
    sql`alter table ${qualified(origin.parent)} attach partition ${table} ${sql.raw(origin.bound)}`,
  ];
  await Promise.all(statements.map(tx.affect));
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
