import { randomUUID } from "node:crypto";
import { and, desc, eq, type SQL, sql } from "drizzle-orm";
import type { Findings, OpenRequests, ReceiptStatus } from "../../core/receipts.ts";
import type { Policy, PolicyFile } from "../../policy/types.ts";
import type { Catalog, Table } from "../../postgres/catalog/catalog.ts";
import { readCatalog } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { all, texts } from "../../postgres/sql.ts";
import { tableNamed } from "../../rule/binder.ts";
import type { Scope } from "../../rule/groups.ts";
import { mayRead } from "../../state/migrate.ts";
import { iso } from "../../state/past-runs.ts";
import { cleanupLog, erasureMarks, erasures, jobs } from "../../state/schema.ts";

/* A request and its receipt are one row of `retention.erasures`. */

export interface Request {
  id: string;
  /** A JSON array of the key's columns, as text. */
  key: string;
}

export const IS_OPEN = sql`status in ('incomplete', 'held')`;

/** A key means nothing, or somebody else, once its policy has been pointed at another table. */
export const subjectOf = ({ schema, name, key }: Table): string => JSON.stringify([schema, name, key]);

/** A key as `erase` takes it. */
export function typedKey(key: string): string {
  const [first = "", ...others]: string[] = JSON.parse(key);
  return others.length > 0 ? key : first;
}

/** Oldest first. A scoped run has only those for which it was opened. */
export async function requestsIn(
  tx: Transaction,
  catalog: Catalog,
  policy: Policy,
  { id, group, tenant }: Scope & { id?: string },
): Promise<Request[]> {
  const table = await tableNamed(catalog, policy.table);
  if (!table || !(await mayRead(tx, "erasures"))) return [];
  const isOurs = (group ?? tenant) === undefined ? undefined : sql`${id ?? null}::uuid = any(runs)`;
  return tx.rows(sql`select id, key from ${erasures}
    where ${all([IS_OPEN, sql`policy = ${policy.name} and subject = ${subjectOf(table)}`, isOurs])}
    order by requested_at`);
}

/** Opens a request, or finds the one that is open. */
export async function openRequest(
  tx: Transaction,
  policy: string,
  table: Table,
  key: string,
): Promise<Request & { isNew: boolean }> {
  const proposed = randomUUID();
  const [{ id } = { id: proposed }] = await tx.rows<{ id: string }>(sql`
    insert into ${erasures} (id, policy, subject, key) values (${proposed}, ${policy}, ${subjectOf(table)}, ${key})
    on conflict (policy, subject, key) where ${IS_OPEN} do update set key = excluded.key returning id`);
  return { id, key, isNew: id === proposed };
}

/** Drops a request that was only a question, if an earlier receipt answers it. Returns that one's id. */
export async function giveEarlier(
  tx: Transaction,
  policy: string,
  table: Table,
  { id, key }: Request,
  statuses: ReceiptStatus[],
): Promise<string | undefined> {
  const [earlier] = await tx
    .select({ id: erasures.id })
    .from(erasures)
    .where(
      and(
        eq(erasures.key, key),
        eq(erasures.policy, policy),
        eq(erasures.subject, subjectOf(table)),
        sql`status = any(${texts(statuses)})`,
      ),
    )
    .orderBy(desc(erasures.requestedAt))
    .limit(1);
  if (earlier) await tx.delete(erasures).where(eq(erasures.id, id));
  return earlier?.id;
}

export async function addRun(tx: Transaction, requestIds: string[], runId: string): Promise<void> {
  await tx.affect(sql`update ${erasures} set runs = runs || ${runId}::uuid where id in (
    select id from ${erasures} where id = any(${texts(requestIds)}::uuid[]) and ${IS_OPEN} order by id for no key update)`);
}

const whileOpen = (id: string): SQL => sql`from ${erasures} where id = ${id} and ${IS_OPEN}`;

export const isStillOpen = (id: string): SQL => sql`exists (select ${whileOpen(id)})`;

/** The same, and it stays open until the transaction ends. */
export const isKeptOpen = (id: string): SQL => sql`exists (select ${whileOpen(id)} for key share)`;

/** For the transaction that may close it. False if another has. */
export async function lockRequest(tx: Transaction, id: string): Promise<boolean> {
  return (await tx.rows(sql`select ${whileOpen(id)} for update`)).length > 0;
}

/** Commits with the change that it counts. */
export function addToReceipt(tx: Transaction, id: string, counts: Record<string, number>): void {
  const added = Object.entries(counts).filter(([, amount]) => amount > 0);
  if (added.length === 0) return;
  tx.later(sql`update ${erasures} set counts = counts || (
      select jsonb_object_agg(name, amount::bigint + coalesce((counts -> name)::bigint, 0))
      from jsonb_each(${JSON.stringify(Object.fromEntries(added))}::text::jsonb) as added (name, amount))
    where id = ${id}`);
}

export async function writeFindings(
  tx: Transaction,
  id: string,
  status: ReceiptStatus,
  findings: Findings,
): Promise<void> {
  const completedAt = status === "complete" ? sql`clock_timestamp()` : null;
  await tx
    .update(erasures)
    .set({ status, findings, completedAt })
    .where(and(eq(erasures.id, id), IS_OPEN));
}

/** Leaves nothing of a request but its receipt. The errors of its earlier tries may name an object or a face. */
export async function forgetTraces(tx: Transaction, policy: string, id: string): Promise<void> {
  await tx.delete(erasureMarks).where(eq(erasureMarks.requestId, id));
  const withdrawn = `The error is not kept, because erasure ${id} has since been completed.`;
  await tx.affect(sql`with tries as (
      update ${cleanupLog} set error = ${withdrawn} where policy = ${policy} and error is not null
        and (select slice ->> 'request' from ${jobs} where jobs.id = job_id) = ${id} returning job_id)
    update ${jobs} set error = ${withdrawn} where id in (table tries) and error is not null`);
}

/** Also of policies that the file no longer has, whose requests no run will take up. */
export async function countOpen(
  tx: Transaction,
  file: PolicyFile,
  policies?: string[],
): Promise<OpenRequests[]> {
  if (!(await mayRead(tx, "erasures"))) return [];
  const catalog = await readCatalog(tx);
  const takenUp: string[] = [];
  for (const { name, table, onRequest } of file.policies) {
    const found = onRequest && (await tableNamed(catalog, table));
    if (found) takenUp.push(name + subjectOf(found));
  }
  return tx.rows(sql`
    select policy, count(*), count(*) filter (where status = 'held') as held,
      count(findings) filter (where status = 'incomplete') as failing,
      count(*) filter (where policy || subject <> all(${texts(takenUp)})) as stranded, ${iso(sql`min(requested_at)`)} as since
    from ${erasures} where ${all([IS_OPEN, policies && sql`policy = any(${texts(policies)})`])}
    group by policy order by policy`);
}
