import type { SQL } from "drizzle-orm";
import { and, gt, sql } from "drizzle-orm";
import { toInterval } from "../policy/values/duration.ts";
import type { Catalog, Table, TableName } from "../postgres/catalog/catalog.ts";
import { findByName } from "../postgres/catalog/catalog.ts";
import type { Change } from "../postgres/change.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { column, name, qualified } from "../postgres/sql.ts";
import type { Rule } from "../rule/rule.ts";
import { isDatabaseStep } from "../rule/rule.ts";
import { isOf } from "../state/runs.ts";
import { asideTables } from "../state/schema.ts";
import type { IndexDefinition, PartitionOrigin, RunPolicyId } from "../state/types.ts";
import { changeTo, storedColumns, withDeclaredLinks } from "./change.ts";
import { lastRecord } from "./waiting.ts";
/* A partition that undo or an archive still needs waits, detached, in the retention schema. */

export type AsideRecord = typeof asideTables.$inferSelect;

/** A partition that is still attached. */
type Attached = TableName & Pick<PartitionOrigin, "parent" | "bound">;

/** The table that holds its rows now. */
export const asideTable = ({ id }: Pick<AsideRecord, "id">): SQL => column("retention", `aside_${id}`);

const isArchived = ({ steps }: Rule): boolean =>
  steps.some((step) => isDatabaseStep(step) && step.isArchived);

export const isSetAside = (rule: Rule): boolean => rule.policy.undo !== undefined || isArchived(rule);

export const detaching = (partition: Attached): SQL =>
  sql`alter table ${qualified(partition.parent)} detach partition ${qualified(partition)}`;

export const asideName = ({ id }: Pick<AsideRecord, "id">): string => `retention.aside_${id}`;

/** `table` is a `regclass`. */
export const indexesOf = (tx: Transaction, table: SQL): Promise<(IndexDefinition & { name: string })[]> =>
  tx.rows(sql`select relname as name, not relispartition as "isOwn",
      case when k.oid is not null then 'constraint' when indisunique then 'unique index' else 'index' end as kind,
      coalesce(pg_get_constraintdef(k.oid), substring(pg_get_indexdef(indexrelid) from ' (USING .*)$')) as definition
    from pg_index join pg_class c on c.oid = indexrelid
    left join pg_constraint k on conindid = indexrelid and conrelid = indrelid and contype in ('p', 'u', 'x')
    where indrelid = ${table} order by indexrelid`);

/**
 * Leaves a detached table only its columns and rows. Its foreign keys would block deletes in other tables, and its
 * defaults, checks, indexes and triggers would keep the application from dropping a function or a type.
 */
export async function strip(tx: Transaction, table: SQL): Promise<void> {
  const drops = await tx.rows<{ statement: string }>(sql`
    select format('alter table %s drop constraint if exists %I', conrelid::regclass, conname) as statement
    from pg_constraint where conrelid = ${table} and contype in ('c', 'f', 'p', 'u', 'x') and conparentid = 0
    union all select format('drop index if exists %s', indexrelid::regclass) from pg_index where indrelid = ${table}
    union all select format('drop trigger %I on %s', tgname, tgrelid::regclass) from pg_trigger where tgrelid = ${table} and not tgisinternal
    union all select format('alter table %s alter %I drop default', attrelid::regclass, attname)
    from pg_attribute where attrelid = ${table} and atthasdef and attgenerated = ''`);
  await Promise.all(drops.map(({ statement }) => tx.affect(sql.raw(statement))));
}

/** Detaches the partition. Only what is its own is recorded, since its table may have changed by the time of a restore. */
export async function setAside(
  tx: Transaction,
  id: RunPolicyId,
  rule: Rule,
  partition: Attached,
  rows: number,
): Promise<void> {
  const { oid, schema, name: oldName, parent, bound } = partition;
  const {
    table,
    graph,
    policy: { undo },
  } = rule;
  const self = sql`${oid}::text::oid`;
  const [since, keys, indexes, [own]] = await Promise.all([
    lastRecord(tx),
    tx.rows<
      PartitionOrigin["keys"][number]
    >(sql`select conname as name, pg_get_constraintdef(oid) as definition
      from pg_constraint where conrelid = ${self} and contype in ('c', 'f') and conparentid = 0 and coninhcount = 0`),
    indexesOf(tx, self),
    tx.rows<
      Pick<PartitionOrigin, "condition" | "triggers">
    >(sql`select pg_get_partition_constraintdef(${self}) as condition,
      to_json(array(select pg_get_triggerdef(oid) from pg_trigger where tgrelid = ${self} and not tgisinternal and tgparentid = 0)) as triggers`),
    tx.affect(detaching(partition)),
    strip(tx, self),
  ]);

  const [record = { id: 0 }] = await tx
    .insert(asideTables)
    .values({
      ...id,
      origin: {
        table: { schema: table.schema, name: table.name },
        ...{ schema, name: oldName, parent, bound, keys, ...own },
        change: { ...withDeclaredLinks(graph, changeTo(table, "delete", storedColumns(table))), since },
        key: table.key,
        indexes: indexes.map((index) => index.name),
        dropped: indexes.map(({ name: _name, ...index }) => index),
      },
      rows,
      expiresAt: undo && sql`now() + ${toInterval(undo)}::text::interval`,
      awaitsArchive: isArchived(rule),
    })
    .returning({ id: asideTables.id });
  const moved = `aside_${record.id}`;
  tx.later(sql`alter table ${qualified(partition)} rename to ${name(moved)}`);
  await tx.affect(sql`alter table ${column(schema, moved)} set schema retention`);
}

/** Its table as the catalog has it, with the key that it had. Undefined once it has been attached or dropped. */
export async function readAsideTable(catalog: Catalog, record: AsideRecord): Promise<Table | undefined> {
  const found = findByName(catalog, "retention", `aside_${record.id}`);
  const table = found && (await catalog.table(found.oid));
  return table && { ...table, key: record.origin.key ?? table.key };
}

/** What a record of its rows says, where it holds these of its columns. */
export function changeOfAside({ id, origin }: AsideRecord, columns: string[]): Change {
  const { change: then, table } = origin;
  const numbers = columns.map((each) => then?.source?.numbers[then.columns.indexOf(each)] ?? 0);
  const lost = then?.columns.filter((each) => !columns.includes(each)) ?? [];
  return {
    ...then,
    kind: "delete",
    schema: table.schema,
    table: table.name,
    columns,
    source: then?.source && { oid: then.source.oid, numbers },
    root: true,
    // So that no drop of another partition has to read these rows under its lock.
    aside: id,
    ...(lost.length > 0 && { lost }),
  };
}

export const readAside = (tx: Transaction, id: RunPolicyId): Promise<AsideRecord[]> =>
  tx
    .select()
    .from(asideTables)
    .where(and(isOf(asideTables, id), gt(asideTables.expiresAt, sql`now()`)))
    .orderBy(asideTables.id);
