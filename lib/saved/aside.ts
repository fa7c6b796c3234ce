import type { SQL } from "drizzle-orm";
import { and, gt, sql } from "drizzle-orm";
import { toInterval } from "../policy/values/duration.ts";
import type { TableName } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { column, name, qualified } from "../postgres/sql.ts";
import type { Rule } from "../rule/rule.ts";
import { isDatabaseStep } from "../rule/rule.ts";
import { isOf } from "../state/runs.ts";
import { asideTables } from "../state/schema.ts";
import type { PartitionOrigin, RunPolicyId } from "../state/types.ts";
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

/**
 * Detaches the partition. It loses its foreign keys, which would block deletes in other tables, and the checks that it
 * inherits. Only its own keys are recorded, since its table may have others by the time of a restore.
 */
export async function setAside(
  tx: Transaction,
  id: RunPolicyId,
  rule: Rule,
  partition: Attached,
  rows: number,
): Promise<void> {
  const { oid, schema, name: oldName, parent, bound } = partition;
  const constraints = (which: SQL): Promise<{ name: string; definition: string }[]> =>
    tx.rows(sql`select conname as name, pg_get_constraintdef(oid) as definition
      from pg_constraint where conrelid = ${oid}::text::oid and ${which}`);
  const isOwnKey = sql`contype = 'f' and conparentid = 0`;
  const [keys, checks, , allKeys, indexes] = await Promise.all([
    constraints(isOwnKey),
    constraints(sql`contype = 'c' and coninhcount > 0`),
    tx.affect(detaching(partition)),
    constraints(isOwnKey),
    tx.rows<{ name: string }>(sql`select relname as name from pg_index join pg_class on oid = indexrelid
      where indrelid = ${oid}::text::oid order by oid`),
  ]);
  const { undo } = rule.policy;
  const [record = { id: 0 }] = await tx
    .insert(asideTables)
    .values({
      ...id,
      origin: {
        table: { schema: rule.table.schema, name: rule.table.name },
        ...{ schema, name: oldName, parent, bound, keys },
        indexes: indexes.map(({ name }) => name),
      },
      rows,
      expiresAt: undo && sql`now() + ${toInterval(undo)}::text::interval`,
      awaitsArchive: isArchived(rule),
    })
    .returning({ id: asideTables.id });
  const moved = `aside_${record.id}`;
  const statements = [
    ...[...allKeys, ...checks].map(
      (each) => sql`alter table ${qualified(partition)} drop constraint ${name(each.name)}`,
    ),
    ...indexes.map(
      (index, at) => sql`alter index ${column(schema, index.name)} rename to ${name(`${moved}_${at}`)}`,
    ),
    sql`alter table ${qualified(partition)} rename to ${name(moved)}`,
    sql`alter table ${column(schema, moved)} set schema retention`,
  ];
  await Promise.all(statements.map(tx.affect));
}

export const readAside = (tx: Transaction, id: RunPolicyId): Promise<AsideRecord[]> =>
  tx
    .select()
    .from(asideTables)
    .where(and(isOf(asideTables, id), gt(asideTables.expiresAt, sql`now()`)))
    .orderBy(asideTables.id);
