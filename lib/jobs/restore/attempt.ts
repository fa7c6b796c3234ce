import { type SQL, sql } from "drizzle-orm";
import type { RetentionError } from "../../core/errors.ts";
import { asFailure } from "../../core/errors.ts";
import { LOCK_RESTS_MS, retrying } from "../../core/retry.ts";
import { DefinitionsChanged } from "../../engine/batch/audit.ts";
import { BATCH_LOCK_TIMEOUT_MS } from "../../engine/batch/commit.ts";
import type { Catalog } from "../../postgres/catalog/catalog.ts";
import { haveChanged } from "../../postgres/catalog/definition.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { setLockTimeout } from "../../postgres/client/database.ts";
import { isBusy, RowFault, troubleOf } from "../../postgres/client/errors.ts";
import { forget } from "../../saved/restorable.ts";
import { takeLock } from "../../state/lock.ts";
import type { Hindered } from "./conflicts.ts";
import { awaitingParents, awaitingRows, unlessFaulty } from "./conflicts.ts";
import type { Portion } from "./put-back.ts";
import { putBack } from "./put-back.ts";
import type { Entry } from "./reversal.ts";

/** All the state of one pass over the records. */
export interface Restoring {
  database: Database;
  catalog: Catalog;
  /** Records that have had their turn, or are having it, and may still have rows. */
  unfinished: Entry[];
  /** As `readLaterDeletes` gives them. */
  laterDeletes: Map<number, Entry[]>;
  /** How many tries in a row have met the application's locks. */
  busyStreak: number;
  onRestored(counts: [Entry, number][]): void;

  onConflict(entry: Entry, root: string, cause: string): void;
  wantsCauses(entry: Entry): boolean;
}

/** One transaction that gives way to the application. Returns what was in the way, if it changed nothing. */
export async function inBatch(
  state: Restoring,
  portions: Portion[],
  work: (tx: Transaction) => Promise<Map<Portion, number>>,
): Promise<RetentionError | undefined> {
  const tables = [...new Set(portions.map(({ entry }) => entry.table))];
  async function batch(tx: Transaction): Promise<Map<Portion, number>> {
    // Only another restore or an erasure holds this lock, so it is waited for in the usual way.
    await Promise.all([
      takeLock(tx, "restore", portions[0]?.entry.runId ?? ""),
      setLockTimeout(tx, BATCH_LOCK_TIMEOUT_MS),
    ]);
    const counts = await work(tx);
    if (await haveChanged(tx, tables)) throw new DefinitionsChanged();
    for (const { entry, part } of counts.keys()) forget(tx, entry, part);
    return counts;
  }
  try {
    const rests = state.busyStreak === 0 ? LOCK_RESTS_MS : [];
    const counts = await retrying(() => state.database.transaction(batch), isBusy, rests);
    state.onRestored([...counts].map(([{ entry }, rows]) => [entry, rows]));
    if (counts.size > 0 && state.busyStreak > 0) state.busyStreak = 1;
    return undefined;
  } catch (error) {
    if (!troubleOf(error)) throw error;
    state.busyStreak += Number(isBusy(error));
    return asFailure(error);
  }
}

/** Queries for the rows that need one which is still saved. */
export const awaiting = (state: Restoring, portions: Portion[]): SQL[] => [
  ...awaitingParents(portions, state.unfinished),
  ...awaitingRows(portions, state.laterDeletes),
];

export const attempt = (state: Restoring, portions: Portion[]): Promise<RetentionError | undefined> =>
  inBatch(state, portions, async (tx) => {
    const [waiting] = await unlessFaulty<Hindered>(
      tx,
      awaiting(state, portions).map((query) => sql`${query} limit 1`),
    );
    if (waiting) throw new RowFault(waiting.cause);
    return (await putBack(tx, state.catalog.within(tx), portions)).counts;
  });

export const portionsOf = (entries: Entry[], roots: string[]): Portion[] =>
  entries.map((entry) => ({ entry, part: { roots } }));
