/*
 * Undoes a run from its undo records alone, so it works whatever the policy file says now. Batches come back in the
 * reverse of the order in which they went, across all policies.
 */

import { sql } from "drizzle-orm";
import { asFailure, MOST_ERRORS } from "../../core/errors.ts";
import { groupBy, sum } from "../../core/lists.ts";
import type { RestoreReport, RunEvent } from "../../core/results.ts";
import { formatNumber } from "../../core/words.ts";
import { DefinitionsChanged } from "../../engine/batch/audit.ts";
import type { Catalog, Table, TableName } from "../../postgres/catalog/catalog.ts";
import { displayName, readCatalog } from "../../postgres/catalog/catalog.ts";
import { haveChanged } from "../../postgres/catalog/definition.ts";
import type { Change } from "../../postgres/change.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { RowFault, troubleOf } from "../../postgres/client/errors.ts";
import { image } from "../../postgres/sql.ts";
import type { AsideRecord } from "../../saved/aside.ts";
import { asideName, asideTable, changeOfAside, readAside, readAsideTable } from "../../saved/aside.ts";
import { storedColumns } from "../../saved/change.ts";
import { moveAll } from "../../saved/empty-aside.ts";
import { isNewReferrer } from "../../saved/layout.ts";
import type { UndoRecord } from "../../saved/restorable.ts";
import { countSaved, openRecords, prolong, readRecords, savedIn, shorten } from "../../saved/restorable.ts";
import { addEvent } from "../../state/history.ts";
import { applyMigrations } from "../../state/migrate.ts";
import { addPauses } from "../../state/pauses.ts";
import { readRunPolicies, requireRun } from "../../state/runs.ts";
import type { RunPolicyId } from "../../state/types.ts";
import { attach, makePartition } from "./attach.ts";
import type { Restoring } from "./attempt.ts";
import { restoreBatch } from "./batches.ts";
import type { RestoreRequest } from "./choose.ts";
import { chooseWanted } from "./choose.ts";
import { layoutsAmong, readLaterDeletes, unlessFaulty } from "./conflicts.ts";
import type { Wanted } from "./needs.ts";
import { isOfWanted, withNeeds } from "./needs.ts";
import type { Entry, Reversal } from "./reversal.ts";
import { linksBetween, referring, reversalOf } from "./reversal.ts";

type PolicyRestore = RestoreReport["policies"][number];

interface Progress {
  database: Database;
  wanted: Wanted[];
  /** By policy. */
  reports: Map<string, PolicyRestore>;
  batches: number;
  /** When the records of each policy and run were to expire, before the restore prolonged them. */
  expiries: [RunPolicyId, string | null][];
  observe(event: RunEvent): void;
}

/** Each policy is paused before its first row comes back, or the next run would take the rows again. */
export async function restore(
  database: Database,
  request: RestoreRequest,
  observe: Progress["observe"] = () => {},
): Promise<RestoreReport> {
  const { runId, asked } = await database.transaction(async (tx) => {
    const { id } = await requireRun(tx, request.runId);
    await applyMigrations(tx, "additive");
    return { runId: id, asked: await chooseWanted(tx, { ...request, runId: id }) };
  });
  const progress: Progress = { database, wanted: [], reports: new Map(), batches: 0, expiries: [], observe };
  await database.transaction((tx) => takeUp(tx, progress, asked));

  const partitions = (
    await Promise.all(asked.map((id) => autocommit(database, (tx) => readAside(tx, id))))
  ).flat();
  // The rows that a partition refers to must be back before it can be attached.
  if (partitions.length > 0) await pass(progress, ({ change }) => change.aside === undefined);
  const troubles = new Map<number, string>();
  for (const record of partitions) {
    await restorePartition(progress, record, asked[0]?.roots).catch((error: unknown) => {
      if (!troubleOf(error)) throw error;
      troubles.set(
        record.id,
        `partition ${record.origin.name}, now ${asideName(record)}: ${asFailure(error).message}`,
      );
    });
  }
  // A row that failed may only have lacked one that came back later, so passes go on while they gain.
  while (await pass(progress));

  return database.transaction((tx) =>
    conclude(
      tx,
      progress,
      runId,
      partitions.filter(({ id }) => troubles.has(id)),
      troubles,
    ),
  );
}

function reportOf({ reports }: Progress, name: string): PolicyRestore {
  const report = reports.get(name) ?? {
    name,
    tables: [],
    conflicts: 0,
    conflictDetails: [],
    resourcesDeleted: 0,
  };
  reports.set(name, report);
  return report;
}

async function takeUp(tx: Transaction, progress: Progress, wanted: Wanted[]): Promise<void> {
  for (const id of wanted.filter((each) => !progress.wanted.some(isOfWanted(each)))) {
    const [[part], expiry] = await Promise.all([readRunPolicies(tx, id.runId, id.policy), prolong(tx, id)]);
    progress.expiries.push([id, expiry]);
    await addPauses(tx, [{ name: id.policy, table: part?.details.table }], `restored run ${id.runId}`);
    reportOf(progress, id.policy).resourcesDeleted += part?.resourcesDeleted ?? 0;
  }
  progress.wanted = wanted;
}

function addConflict(progress: Progress, policy: string, detail: string): void {
  const { conflictDetails } = reportOf(progress, policy);
  if (conflictDetails.length < MOST_ERRORS && !conflictDetails.includes(detail)) conflictDetails.push(detail);
}

const COUNTED_AS = { delete: "inserted", update: "reverted", insert: "withdrawn" } as const;

function count(
  progress: Progress,
  policy: string,
  table: TableName,
  kind: Change["kind"],
  rows: number,
): void {
  if (rows === 0) return;
  const { tables } = reportOf(progress, policy);
  const known = tables.find((each) => each.table === displayName(table));
  const totals = known ?? { table: displayName(table), inserted: 0, reverted: 0, withdrawn: 0 };
  if (!known) tables.push(totals);
  totals[COUNTED_AS[kind]] += rows;
}

/** The records that fit their tables. Those that do not are conflicts. */
async function readEntries(
  tx: Transaction,
  progress: Progress,
  catalog: Catalog,
): Promise<{ entries: Entry[]; unfit: UndoRecord[] }> {
  const [fit, unfit]: [(UndoRecord & Reversal)[], UndoRecord[]] = [[], []];
  for (const record of await readRecords(tx)) {
    try {
      fit.push({ ...record, ...(await reversalOf(catalog, record.change)) });
    } catch (error) {
      if (!(error instanceof RowFault)) throw error;
      unfit.push(record);
      if (progress.wanted.some(isOfWanted(record)))
        addConflict(progress, record.policy, `${record.change.table}: ${error.message}`);
    }
  }
  // A table that has been rebuilt, or has only now got its key, is no new one.
  const saved = new Set(fit.map(({ runId, table }) => runId + table.oid));
  const entries = fit.map((each) => ({
    ...each,
    childKeys: each.table.referencedBy.filter(
      ({ child }) => saved.has(each.runId + child) || !isNewReferrer(each.table, each.change, child),
    ),
  }));
  return { entries, unfit };
}

/** Goes once through the wanted records. True if another pass could do more. */
async function pass(progress: Progress, isReady = (_entry: Entry): boolean => true): Promise<boolean> {
  const { database, observe } = progress;
  for (const report of progress.reports.values()) report.conflictDetails = [];
  const { catalog, entries, unfit, laterDeletes } = await database.transaction(async (tx) => {
    const catalog = await readCatalog(tx);
    const read = await readEntries(tx, progress, catalog);
    await takeUp(tx, progress, await withNeeds(tx, read.entries, progress.wanted));
    const wanted = read.entries.filter((entry) => progress.wanted.some(isOfWanted(entry)));
    return { catalog, ...read, laterDeletes: await readLaterDeletes(tx, wanted, read.entries) };
  });

  let restored = 0;
  const state: Restoring = {
    database,
    catalog,
    unfinished: [],
    laterDeletes,
    busyStreak: 0,
    wantsCauses: ({ policy }) => reportOf(progress, policy).conflictDetails.length < MOST_ERRORS,
    onConflict: ({ policy, table }, root, cause) =>
      addConflict(
        progress,
        policy,
        `${displayName(table)}, saved with the policy's row ${JSON.parse(root).join(", ")}: ${cause}`,
      ),
    onRestored(counts) {
      for (const [{ policy, table, change }, rows] of counts)
        count(progress, policy, table, change.kind, rows);
      restored += sum(counts.map(([, rows]) => rows));
    },
  };

  // Where the policy's own rows have nowhere to go, none of their families comes back.
  const isWanted = (entry: Entry): boolean =>
    isReady(entry) &&
    progress.wanted.some(isOfWanted(entry)) &&
    !unfit.some((each) => each.change.root && isOfWanted(each)(entry));
  const batches = [...groupBy(entries.filter(isWanted), ({ batch }) => String(batch)).values()];
  try {
    for (const [index, batch] of batches.entries()) {
      const {
        runId = "",
        policy = "",
        roots,
      } = progress.wanted.find((each) => batch.some(isOfWanted(each))) ?? {};
      const [started, before] = [performance.now(), restored];
      await restoreBatch(state, batch, roots);
      if (restored === before) continue;
      const durationMs = Math.round(performance.now() - started);
      observe({
        type: "batch",
        runId,
        policy,
        batch: ++progress.batches,
        rows: restored - before,
        durationMs,
      });
      observe({ type: "progress", runId, policy, share: (index + 1) / batches.length });
    }
  } catch (error) {
    const isStale =
      error instanceof DefinitionsChanged ||
      (asFailure(error).code?.startsWith("42") &&
        (await autocommit(database, (tx) =>
          haveChanged(
            tx,
            entries.map(({ table }) => table),
          ),
        )));
    if (!isStale) throw error;
    return true;
  }
  return (
    restored > 0 && [...progress.reports.values()].some(({ conflictDetails }) => conflictDetails.length > 0)
  );
}

/** Attaches it, or else turns its rows into records, which the next pass restores. */
async function restorePartition(progress: Progress, record: AsideRecord, keys?: string[]): Promise<void> {
  const { database } = progress;
  if (keys) {
    const moved = await database.transaction(async (tx) =>
      openRecords(
        tx,
        (await readRecords(tx)).filter(({ change }) => change.aside === record.id),
        keys,
      ),
    );
    return moved.length > 0 ? makePartition(database, record) : undefined;
  }
  const table = await database.transaction((tx) => tableIfAttachable(tx, progress, record));
  const rows = table && (await attach(database, record));
  if (table && rows !== undefined) return count(progress, record.policy, table, "delete", rows);
  await makePartition(database, record);
  await moveAll(database, record);
}

/** No column has been renamed, and no row refers to a saved one, whose key a stranger may have by now. */
async function tableIfAttachable(
  tx: Transaction,
  progress: Progress,
  record: AsideRecord,
): Promise<Table | undefined> {
  const catalog = await readCatalog(tx);
  const aside = await readAsideTable(catalog, record);
  if (!aside) throw new RowFault("its table in the retention schema has been dropped");
  const stored = storedColumns(aside);
  const names = stored.map(({ name }) => name);
  const reversal = await reversalOf(catalog, changeOfAside(record, names));
  if (reversal.columns.some(({ name }, index) => name !== names[index])) return undefined;

  const rows = sql`(select 0 as _record, 0 as _position, '' as _root, ${image("_row", stored)} as _before from ${asideTable(record)} as _row)`;
  const orphans = layoutsAmong((await readEntries(tx, progress, catalog)).entries).flatMap(
    ({ reversal: parent, records }) =>
      linksBetween(reversal, parent).map(
        (link) => sql`${referring([reversal, rows], [parent, savedIn(records)], link)} limit 1`,
      ),
  );
  return (await unlessFaulty(tx, orphans)).length === 0 ? reversal.table : undefined;
}

/** What did not come back is what is still saved. */
async function conclude(
  tx: Transaction,
  progress: Progress,
  runId: string,
  stillAside: AsideRecord[],
  troubles: Map<number, string>,
): Promise<RestoreReport> {
  for (const { id, policy, rows } of stillAside) {
    reportOf(progress, policy).conflicts += Math.max(1, rows);
    addConflict(progress, policy, troubles.get(id) ?? "");
  }
  for (const wanted of progress.wanted) {
    const { rows, expired } = await countSaved(tx, wanted, wanted.roots);
    const report = reportOf(progress, wanted.policy);
    report.conflicts += rows;
    if (expired > 0)
      addConflict(
        progress,
        wanted.policy,
        `${formatNumber(expired)} of the saved rows have expired, and cannot be restored`,
      );
    const restored = sum(report.tables.map(({ inserted, reverted }) => inserted + reverted));
    const outcome = `${formatNumber(restored)} rows came back${report.conflicts > 0 ? `, and ${formatNumber(report.conflicts)} did not` : ""}`;
    addEvent(tx, {
      kind: "restore",
      policy: wanted.policy,
      runId: wanted.runId,
      detail: wanted.roots ? `some keys; ${outcome}` : outcome,
    });
  }
  // Where rows are left over, the longer time stays, in which to clear their way.
  for (const [id, expiry] of progress.expiries)
    if (expiry && reportOf(progress, id.policy).conflicts === 0) shorten(tx, id, expiry);

  const policies = [...progress.reports.values()];
  return { runId, ok: policies.every(({ conflicts }) => conflicts === 0), policies };
}
