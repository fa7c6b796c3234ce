import { asFailure, type RetentionError, refused } from "../core/errors.ts";
import { halves } from "../core/lists.ts";
import type { RestoreReport } from "../core/results.ts";
import { displayName, readCatalog, type Table } from "../postgres/catalog/catalog.ts";
import { checkConstraints, type Database, type Transaction } from "../postgres/client/database.ts";
import { troubleOf } from "../postgres/client/errors.ts";
import { MOST_ERRORS, requireRun } from "../run/report.ts";
import { takeLock } from "../state/lock.ts";
import { applyMigrations } from "../state/migrate.ts";
import { addPauses } from "../state/pauses.ts";
import { readRunPolicies } from "../state/runs.ts";
import type { RunPolicyId } from "../state/types.ts";
import {
  countSaved,
  forget,
  type Part,
  positionsOf,
  restorablePolicies,
  rootsOf,
  savedRows,
  savedRowsBesides,
  type UndoRecord,
  undoBatches,
} from "../state/undo.ts";
import { type Reversal, reinsert, requireParents, reversalOf, revert, withdraw } from "./reverse.ts";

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

/**
 * Undoes a run from its undo records alone, so it works whatever the policy file says now. It first pauses
 * each policy, or the next run would take the rows again.
 */
export async function restore(database: Database, runId: string, names?: string[]): Promise<RestoreReport> {
  const { run, parts } = await database.transaction(async (tx) => {
    const run = await requireRun(tx, runId);
    await applyMigrations(tx, "additive");
    const restorable = await restorablePolicies(tx, run.id);
    const lacking = names ? names.find((name) => !restorable.includes(name)) : restorable.length === 0;
    if (lacking) {
      throw refused(
        `Run ${run.id} has no undo records${names ? ` of policy "${lacking}"` : ""}: ` +
          'it changed nothing, "undo" was off, or they have expired.',
      );
    }
    await addPauses(tx, names ?? restorable, `restored run ${run.id}`);
    const all = await readRunPolicies(tx, run.id);
    return { run, parts: all.filter(({ policy }) => (names ?? restorable).includes(policy)) };
  });

  const policies: PolicyRestore[] = [];
  const contested: Restoring["contested"] = new Map();
  for (const { policy, resourcesDeleted } of parts.toReversed()) {
    policies.unshift({
      name: policy,
      ...(await restorePolicy(database, { runId: run.id, policy }, contested)),
      resourcesDeleted,
    });
  }
  return { runId: run.id, policies };
}

/** A row that failed may only have lacked one that came back later, so passes go on while they gain. */
async function restorePolicy(
  database: Database,
  id: RunPolicyId,
  contested: Restoring["contested"],
): Promise<Omit<PolicyRestore, "name" | "resourcesDeleted">> {
  const state: Restoring = { database, id, contested, tables: new Map(), restored: 0, conflicts: [] };
  do {
    Object.assign(state, { restored: 0, conflicts: [] });
    for (const entries of await database.transaction((tx) => readEntries(tx, id))) {
      await restoreFamilies(state, entries, await database.transaction((tx) => rootsOf(tx, entries)));
    }
  } while (state.restored > 0);
  return {
    tables: [...state.tables.values()],
    conflicts: await database.transaction((tx) => countSaved(tx, id)),
    conflictDetails: state.conflicts.slice(0, MOST_ERRORS),
  };
}

async function readEntries(tx: Transaction, id: RunPolicyId): Promise<Entry[][]> {
  const catalog = await readCatalog(tx);
  const batches: Entry[][] = [];
  for (const records of await undoBatches(tx, id)) {
    const entries: Entry[] = [];
    for (const record of records) entries.push({ ...record, ...(await reversalOf(catalog, record.change)) });
    batches.push(entries);
  }
  return batches;
}

/** A family is one of the policy's rows, with all that changed on its account. */
async function restoreFamilies(state: Restoring, entries: Entry[], roots: string[]): Promise<void> {
  if (roots.length === 0 || !(await conflictIn(state, entries, { roots }))) return;
  for (const entry of entries) if (entry.change.kind !== "insert") state.contested.set(entry.id, entry);
  for (const half of halves(roots)) await restoreFamilies(state, entries, half);
  if (roots.length > 1) return;
  for (const entry of entries) {
    for (const position of await state.database.transaction((tx) => positionsOf(tx, entry, { roots }))) {
      const conflict = await conflictIn(state, [entry], { roots, position });
      if (!conflict) continue;
      const key = roots.flatMap((root): string[] => JSON.parse(root)).join(", ");
      state.conflicts.push(`${displayName(entry.table)}, for the row with key ${key}: ${conflict.message}`);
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
      for (const parents of state.contested.values()) {
        const away = savedRowsBesides(
          parents,
          entries.some(({ id }) => id === parents.id) ? part : undefined,
        );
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
  table: Table,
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
