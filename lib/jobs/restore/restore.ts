import { sql } from "drizzle-orm";
import { asFailure, MOST_ERRORS, type RetentionError } from "../../core/errors.ts";
import { groupBy, halves } from "../../core/lists.ts";
import type { RestoreReport, RunEvent } from "../../core/results.ts";
import type { TableName } from "../../postgres/catalog/catalog.ts";
import { displayName, findByName, readCatalog } from "../../postgres/catalog/catalog.ts";
import { checkConstraints, type Database, type Transaction } from "../../postgres/client/database.ts";
import { RowFault, troubleOf } from "../../postgres/client/errors.ts";
import { image } from "../../postgres/sql.ts";
import { type AsideRecord, asideTable, readAside } from "../../saved/aside.ts";
import { changeTo } from "../../saved/change.ts";
import {
  countSaved,
  forget,
  openRecords,
  type Part,
  positionsOf,
  prolong,
  savedRows,
  savedRowsBesides,
  type UndoRecord,
  undoBatches,
} from "../../saved/records.ts";
import { takeLock } from "../../state/lock.ts";
import { applyMigrations } from "../../state/migrate.ts";
import { addPauses } from "../../state/pauses.ts";
import { requireRun } from "../../state/runs.ts";
import type { RunPolicyId } from "../../state/types.ts";
import { bringBack } from "./bring-back.ts";
import { chooseParts } from "./choose.ts";
import {
  type Reversal,
  reinsert,
  requireParents,
  reversalOf,
  revert,
  turnedAway,
  withdraw,
} from "./reverse.ts";

type PolicyRestore = RestoreReport["policies"][number];
type Entry = UndoRecord & Reversal;

interface Restoring {
  database: Database;
  id: RunPolicyId;
  tables: Map<string, PolicyRestore["tables"][number]>;
  /** Records of rows and values that did not come back at once, by id. Newer rows may have their keys. */
  contested: Map<number, Entry>;
  restored: number;
  conflicts: string[];
}

export interface RestoreRequest {
  runId: string;
  policies?: string[];
  /** Only these of the policy's rows, each with its family. */
  keys?: string[];
}

/**
 * Undoes a run from its undo records alone, so it works whatever the policy file says now. It first pauses
 * each policy, or the next run would take the rows again.
 */
export async function restore(
  database: Database,
  request: RestoreRequest,
  observe?: (event: RunEvent) => void,
): Promise<RestoreReport> {
  const { run, parts } = await database.transaction(async (tx) => {
    const run = await requireRun(tx, request.runId);
    await applyMigrations(tx, "additive");
    const parts = await chooseParts(tx, { ...request, runId: run.id });
    for (const { policy } of parts) await prolong(tx, { runId: run.id, policy });
    await addPauses(
      tx,
      parts.map(({ policy, details }) => ({ name: policy, table: details.table })),
      `restored run ${run.id}`,
    );
    return { run, parts };
  });

  const policies: PolicyRestore[] = [];
  const contested: Restoring["contested"] = new Map();
  for (const { policy, resourcesDeleted, keys } of parts.toReversed()) {
    const state = {
      database,
      id: { runId: run.id, policy },
      contested,
      tables: new Map(),
      restored: 0,
      conflicts: [],
    };
    policies.unshift({ name: policy, ...(await restorePolicy(state, keys, observe)), resourcesDeleted });
  }
  return { runId: run.id, policies };
}

/** A row that failed may only have lacked one that came back later, so passes go on while they gain. */
async function restorePolicy(
  state: Restoring,
  keys?: string[],
  observe?: (event: RunEvent) => void,
): Promise<Omit<PolicyRestore, "name" | "resourcesDeleted">> {
  const { database, id } = state;
  if (keys) contest(state, (await database.transaction((tx) => readEntries(tx, id))).flat());
  const aside = keys ? { rows: 0, conflicts: [] } : await restorePartitions(state);
  let batch = 0;
  do {
    Object.assign(state, { restored: 0, conflicts: [] });
    const batches = await database.transaction((tx) => readEntries(tx, id, keys));
    for (const entries of batches) {
      const [started, before] = [performance.now(), state.restored];
      const [, roots] = await database.transaction((tx) =>
        Promise.all([prolong(tx, id), openRecords(tx, entries, keys)]),
      );
      await restoreFamilies(state, entries, roots);
      if (state.restored === before) continue;
      const durationMs = Math.round(performance.now() - started);
      observe?.({ type: "batch", ...id, batch: ++batch, rows: state.restored - before, durationMs });
      observe?.({ type: "progress", ...id, share: Math.min(1, batch / batches.length) });
    }
  } while (state.restored > 0);
  return {
    tables: [...state.tables.values()],
    conflicts: aside.rows + (await database.transaction((tx) => countSaved(tx, id, keys))),
    conflictDetails: [...aside.conflicts, ...state.conflicts].slice(0, MOST_ERRORS),
  };
}

/** Returns the rows of those that are still aside, and why. */
async function restorePartitions(state: Restoring): Promise<{ rows: number; conflicts: string[] }> {
  const { database, id } = state;
  const left = { rows: 0, conflicts: [] as string[] };
  const { names, records } = await database.transaction(async (tx) => ({
    names: (await readCatalog(tx)).names,
    records: await readAside(tx, id),
  }));
  for (const record of records) {
    const { origin } = record;
    const table = findByName({ names }, origin.table.schema, origin.table.name);
    try {
      if (!table) throw new RowFault(`its table "${origin.table.name}" no longer exists`);
      await database.transaction((tx) => requireParentsOf(tx, state, table, record));
      count(state, table, "inserted", await bringBack(database, record));
    } catch (error) {
      if (asFailure(error).kind !== "permanent" && troubleOf(error) !== "busy") throw error;
      left.rows += record.rows;
      left.conflicts.push(
        `partition ${origin.name}, now retention.aside_${record.id}: ${asFailure(error).message}`,
      );
    }
  }
  return left;
}

/** A foreign key would accept a newer row that has the key of a parent which has not come back. */
async function requireParentsOf(
  tx: Transaction,
  state: Restoring,
  { oid }: TableName,
  record: AsideRecord,
): Promise<void> {
  if (state.contested.size === 0) return;
  const catalog = await readCatalog(tx);
  const aside = findByName(catalog, "retention", `aside_${record.id}`);
  if (!aside) return;
  const [table, { columns }] = [await catalog.table(oid), await catalog.table(aside.oid)];
  const reversal = { change: changeTo(table, "delete", columns), table, columns, referrers: [] };
  const rows = sql`(select ${image("_row", columns)} as _before from ${asideTable(record)} as _row)`;
  for (const alike of contestedAlike(state))
    for (const parents of alike.slice(0, 1))
      await requireParents(tx, [reversal, rows], [parents, savedRowsBesides(alike, [], { roots: [] })]);
}

async function readEntries(tx: Transaction, id: RunPolicyId, keys?: string[]): Promise<Entry[][]> {
  const catalog = await readCatalog(tx);
  const batches: Entry[][] = [];
  for (const records of await undoBatches(tx, id, keys)) {
    const entries: Entry[] = [];
    for (const record of records) entries.push({ ...record, ...(await reversalOf(catalog, record.change)) });
    batches.push(entries);
  }
  return batches;
}

function contest({ contested }: Restoring, entries: Entry[]): void {
  for (const entry of entries) if (entry.change.kind !== "insert") contested.set(entry.id, entry);
}

const contestedAlike = ({ contested }: Restoring): Entry[][] => [
  ...groupBy(contested.values(), ({ change }) => JSON.stringify(change)).values(),
];

/** A family is one of the policy's rows, with all that changed on its account. */
async function restoreFamilies(state: Restoring, entries: Entry[], roots: string[]): Promise<void> {
  const conflict = roots.length > 0 && (await conflictIn(state, entries, { roots }));
  if (!conflict) return;
  contest(state, entries);
  const taken =
    conflict.code === UNIQUE_VIOLATION ? await takenAmong(state, entries, roots) : new Set<string>();
  if (taken.size > 0) {
    // Only those that the report will name are tried, to learn the cause of each.
    for (const root of taken)
      if (state.conflicts.length < MOST_ERRORS) await restoreRowByRow(state, entries, root);
    return restoreFamilies(
      state,
      entries,
      roots.filter((root) => !taken.has(root)),
    );
  }
  for (const half of halves(roots)) await restoreFamilies(state, entries, half);
  if (roots.length === 1) await restoreRowByRow(state, entries, roots[0] ?? "");
}

const UNIQUE_VIOLATION = "23505";

/** The policy's rows whose key, or another unique value, is in use again. One trial finds them all, where halving would take many. */
async function takenAmong({ database }: Restoring, entries: Entry[], roots: string[]): Promise<Set<string>> {
  const taken = new Set<string>();
  for (const entry of entries.filter(({ change }) => change.root))
    for (const root of await turnedAway(database, entry, savedRows(entry, { roots }))) taken.add(root);
  return taken;
}

async function restoreRowByRow(state: Restoring, entries: Entry[], root: string): Promise<void> {
  const roots = [root];
  for (const entry of entries) {
    for (const position of await state.database.transaction((tx) => positionsOf(tx, entry, { roots }))) {
      const conflict = await conflictIn(state, [entry], { roots, position });
      if (!conflict) continue;
      const key: string[] = JSON.parse(root);
      if (state.conflicts.length < MOST_ERRORS)
        state.conflicts.push(
          `${displayName(entry.table)}, for the row with key ${key.join(", ")}: ${conflict.message}`,
        );
      // Without the policy's own row nothing else of the family belongs, and its tombstone still stands.
      if (entry.change.root) return;
    }
  }
}

const COUNTED_AS = { delete: "inserted", update: "reverted", insert: "withdrawn" } as const;

/** Reverses part of a batch in one transaction, or else changes nothing and returns what is in the way. */
async function conflictIn(
  state: Restoring,
  entries: Entry[],
  part: Part,
): Promise<RetentionError | undefined> {
  try {
    const counts = await state.database.transaction(async (tx) => {
      await takeLock(tx, "restore", state.id.runId);
      for (const alike of contestedAlike(state)) {
        const away = savedRowsBesides(alike, entries, part);
        for (const parents of alike.slice(0, 1))
          for (const entry of entries)
            await requireParents(tx, [entry, savedRows(entry, part)], [parents, away]);
      }
      // A delete is a policy's last action, so its rows come back first.
      const deletions = entries.filter(({ change }) => change.kind === "delete");
      if (deletions.length > 0)
        await reinsert(
          tx,
          deletions.map((entry) => [entry, savedRows(entry, part)]),
        );
      const counts: number[] = [];
      for (const entry of entries) {
        if (entry.change.kind === "update") await revert(tx, entry, savedRows(entry, part));
        if (entry.change.kind === "insert") await withdraw(tx, entry, savedRows(entry, part));
        counts.push(await forget(tx, entry, part));
      }
      await checkConstraints(tx);
      return counts;
    });
    for (const [index, { table, change }] of entries.entries())
      count(state, table, COUNTED_AS[change.kind], counts[index] ?? 0);
    return undefined;
  } catch (error) {
    if (troubleOf(error) !== "faulty") throw error;
    return asFailure(error);
  }
}

function count(
  state: Restoring,
  table: TableName,
  as: "inserted" | "reverted" | "withdrawn",
  rows: number,
): void {
  if (rows === 0) return;
  const totals = state.tables.get(table.oid) ?? {
    table: displayName(table),
    inserted: 0,
    reverted: 0,
    withdrawn: 0,
  };
  totals[as] += rows;
  state.tables.set(table.oid, totals);
  state.restored += rows;
}
