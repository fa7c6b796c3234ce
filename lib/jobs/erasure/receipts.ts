import { type SQL, sql } from "drizzle-orm";
import { asFailure } from "../../core/errors.ts";
import { sum } from "../../core/lists.ts";
import type { Findings, Receipt } from "../../core/receipts.ts";
import { findByName, fullName, readCatalog, type TableName } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { parseKey } from "../../postgres/keys.ts";
import { all, atMost, integer, texts } from "../../postgres/sql.ts";
import { hasTable } from "../../state/migrate.ts";
import { iso } from "../../state/past-runs.ts";
import { isPaused } from "../../state/pauses.ts";
import { erasures } from "../../state/schema.ts";
import { IS_OPEN, typedKey } from "./requests.ts";

/** The name under which a request counts what it did to a table's rows. */
export const countOf = (effect: "deleted" | "changed", table: TableName): string =>
  `${effect} in ${fullName(table)}`;

const COUNTED = /^(?:deleted|changed) in (.*)$/s;

export interface ReceiptFilter {
  policies?: string[];
  key?: string;
  open?: boolean;
  /** They come in this order. Otherwise the oldest is first. */
  ids?: string[];
  offset?: number;
  limit?: number;
}

type Stored = Pick<Receipt, "id" | "policy" | "key" | "status" | "requestedAt" | "completedAt"> & {
  counts: Record<string, number>;
  findings: Findings | null;
};

export async function readReceipts(tx: Transaction, filter: ReceiptFilter): Promise<Receipt[]> {
  const { policies, key, open, ids, offset = 0, limit } = filter;
  if (!(await hasTable(tx, "erasures"))) return [];
  const conditions = [
    policies && sql`policy = any(${texts(policies)})`,
    key === undefined ? undefined : await hasKey(tx, key),
    open ? IS_OPEN : undefined,
  ];
  const stored = await tx.rows<Stored>(sql`
    select id, policy, key, status, counts, findings,
      ${iso(sql`requested_at`)} as "requestedAt", ${iso(sql`completed_at`)} as "completedAt"
    from ${erasures} ${ids ? sql`join unnest(${texts(ids)}::uuid[]) with ordinality as wanted (id, place) using (id)` : sql``}
    where ${all(conditions)} order by ${ids ? sql`place` : sql`requested_at, id`} ${atMost(limit)} offset ${integer(offset)}`);
  const paused = new Set<string>();
  for (const policy of new Set(stored.map((each) => each.policy)))
    if (await isPaused(tx, policy)) paused.add(policy);
  return stored.map((each) => receiptOf(each, paused.has(each.policy)));
}

/** As it was typed, or as any table that has had a request would write it: a UUID in capitals, say. */
async function hasKey(tx: Transaction, typed: string): Promise<SQL> {
  const catalog = await readCatalog(tx);
  const spellings = [JSON.stringify([typed]), typed];
  for (const { subject } of await tx.selectDistinct({ subject: erasures.subject }).from(erasures)) {
    const [schema, name]: string[] = JSON.parse(subject);
    const table = findByName(catalog, schema, name);
    try {
      if (table) spellings.push(await parseKey(tx, await catalog.table(table.oid), typed));
    } catch (error) {
      if (asFailure(error).kind !== "refused") throw error;
    }
  }
  return sql`key = any(${texts(spellings)})`;
}

function receiptOf({ counts, findings, ...request }: Stored, paused: boolean): Receipt {
  const {
    causes = ["No run has carried it out yet."],
    staying = [],
    archives = [],
    materializedViews = [],
  } = findings ?? {};
  const { deleted = 0, gone = 0, spared = 0, copies = 0 } = counts;
  const counted = Object.keys(counts).flatMap((name) => COUNTED.exec(name)?.[1] ?? []);
  const tables = [...new Set([...counted, ...staying.map(({ table }) => table)])].sort().map((table) => {
    const stay = staying.filter((each) => each.table === table);
    return {
      table,
      deleted: counts[`deleted in ${table}`] ?? 0,
      changed: counts[`changed in ${table}`] ?? 0,
      retained: sum(stay.map(({ rows }) => rows)),
      reason: [...new Set(stay.map(({ reason }) => reason))].join("; ") || null,
    };
  });
  return {
    ...request,
    key: typedKey(request.key),
    tables,
    causes: paused && request.status === "incomplete" ? [...causes, "The policy is paused."] : causes,
    copies,
    resources: { deleted, gone, spared, reason: spared > 0 ? "A row that stays names them too" : null },
    archives,
    materializedViews,
  };
}
