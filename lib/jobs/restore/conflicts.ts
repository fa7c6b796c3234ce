/* Which saved rows need which others, and which can be seen beforehand not to come back. */

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { asFailure } from "../../core/errors.ts";
import { groupBy } from "../../core/lists.ts";
import { displayName, isUniqueThroughout, overlaps } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { all, any, column, integer, only, text, texts, unionAll } from "../../postgres/sql.ts";
import { matching, pairsOf } from "../../rule/pairs.ts";

import { isAnyOf } from "../../saved/records.ts";
import type { UndoRecord } from "../../saved/restorable.ts";
import { savedIn, savedPart, savedWhere } from "../../saved/restorable.ts";
import type { Portion } from "./put-back.ts";
import type { Entry, Reversal, Saved } from "./reversal.ts";
import { asTableRows, linksBetween, referring } from "./reversal.ts";

/** One saved row. */
export interface SavedRow {
  record: number;
  position: number;
  root: string;
}

const sideOf = ({ entry, part }: Portion): [Reversal, Saved] => [entry, savedPart(entry, part)];

/** A value that no longer fits its type fails these queries too. The restore itself then says whose it is. */
export async function unlessFaulty<Row>(tx: Transaction, queries: SQL[]): Promise<Row[]> {
  if (queries.length === 0) return [];
  return tx
    .savepoint((trial) => trial.rows<Row>(unionAll(queries.map((query) => sql`(${query})`))))
    .catch((error: unknown) => (asFailure(error).kind === "permanent" ? [] : Promise.reject(error)));
}

/** A query for each link by which one of the rows can refer to another of them. */
export const linksWithin = (portions: Portion[]): SQL[] =>
  portions.flatMap((child) =>
    portions.flatMap((parent) =>
      linksBetween(child.entry, parent.entry).map((link) => referring(sideOf(child), sideOf(parent), link)),
    ),
  );

export type Hindered = SavedRow & { cause: string };

const hindered = (from: SQL, cause: string): SQL =>
  sql`select _record as record, _position as position, _root as root, ${text(cause)} as cause from (${from}) as _hindered`;

/**
 * Queries for the rows whose parent is still in one of the `unfinished` records. A row that has that parent's key by now
 * is a stranger, which a foreign key would accept. Without the policy's own row, nothing else of its family belongs.
 */
export function awaitingParents(portions: Portion[], unfinished: Entry[]): SQL[] {
  const inHand = any(
    portions.map(({ entry, part }) =>
      all([sql`change_id = ${integer(entry.id)}`, part.roots && sql`root = any(${texts(part.roots)})`]),
    ),
  );
  return layoutsAmong(unfinished).flatMap(({ reversal: parent, records }) => {
    const cause = `its row in "${displayName(parent.table)}" has not come back`;
    const away = (some: UndoRecord[]): Saved =>
      savedWhere(sql`${isAnyOf(some.map(({ id }) => id))} and not ${inHand}`);
    return portions.flatMap((portion) => {
      const { runId, policy, batch, change } = portion.entry;
      const later = records.filter((record) => record.batch >= batch);
      const owners =
        parent.change.root && !change.root
          ? later.filter((each) => each.runId === runId && each.policy === policy)
          : [];
      return [
        ...(later.length > 0 ? linksBetween(portion.entry, parent) : []).map((link) =>
          referring(sideOf(portion), [parent, away(later)], link),
        ),
        ...(owners.length > 0
          ? [
              sql`select * from ${sideOf(portion)[1]} as _saved where (_root in (select _root from ${away(owners)} as _away)) is true`,
            ]
          : []),
      ].map((query) => hindered(query, cause));
    });
  });
}

/** A query for pairs of rows with one key: those of an update, and those of a later delete. */
function deletedAgain(
  [update, rows]: [Reversal, Saved],
  { reversal, records }: { reversal: Reversal; records: Entry[] },
): SQL[] {
  const { table } = update;
  // An inheritance child may repeat a key, which then says nothing.
  const hasKey = ({ table: its, columns }: Reversal): boolean =>
    table.key.length > 0 &&
    isUniqueThroughout(its, table.key) &&
    table.key.every((name) => columns.some((each) => each.name === name));
  if (!overlaps(table, reversal.table) || !hasKey(update) || !hasKey(reversal)) return [];
  const link = { parent: table, childColumns: table.key, parentColumns: table.key };
  return [referring([update, rows], [reversal, savedIn(records)], link)];
}

/** For each of the `wanted` records of an update, by its id: the records of later deletes that took some of its rows. */
export async function readLaterDeletes(
  tx: Transaction,
  wanted: Entry[],
  entries: Entry[],
): Promise<Map<number, Entry[]>> {
  const byId = new Map(entries.map((entry) => [entry.id, entry]));
  const queries = layoutsAmong(wanted.filter(({ change }) => change.kind === "update")).flatMap(
    ({ reversal, records }) => {
      const first = records.reduce((least, { batch }) => Math.min(least, batch), Infinity);
      return layoutsAmong(entries.filter(({ change, batch }) => change.kind === "delete" && batch > first))
        .flatMap((deletes) => deletedAgain([reversal, savedIn(records)], deletes))
        .map(
          (pairs) => sql`select distinct _record as update, _to_record as delete from (${pairs}) as _pairs`,
        );
    },
  );
  const later = new Map<number, Entry[]>();
  for (const pair of await unlessFaulty<{ update: number; delete: number }>(tx, queries)) {
    const [update, deletion] = [byId.get(pair.update), byId.get(pair.delete)];
    if (update && deletion && deletion.batch > update.batch)
      later.set(update.id, [...(later.get(update.id) ?? []), deletion]);
  }
  return later;
}

/** Queries for the overwritten rows that a run has deleted since, and that are still saved. A row that has their key now is a stranger. */
export const awaitingRows = (portions: Portion[], laterDeletes: Map<number, Entry[]>): SQL[] =>
  portions.flatMap((portion) =>
    [...groupBy(laterDeletes.get(portion.entry.id) ?? [], ({ runId }) => runId)].flatMap(([runId, records]) =>
      layoutsAmong(records)
        .flatMap((deletes) => deletedAgain(sideOf(portion), deletes))
        .map((pairs) => hindered(pairs, `run ${runId} has deleted the row since, and it has not come back`)),
    ),
  );

/** The records that have the same change, which can be read as one. */
export function layoutsAmong(entries: Entry[]): { reversal: Reversal; records: Entry[] }[] {
  return [...groupBy(entries, ({ change }) => JSON.stringify(change)).values()].flatMap((records) =>
    records.slice(0, 1).map((reversal) => ({ reversal, records })),
  );
}

/** Queries for the deleted rows whose unique value is in use again, or whose parent is nowhere. One query finds what would take many trials. */
export function plainlyHindered(portions: Portion[]): SQL[] {
  return portions
    .filter(({ entry }) => entry.change.kind === "delete")
    .flatMap((portion) => {
      const [reversal, saved] = sideOf(portion);
      const { table, columns, parents } = reversal;
      const where = (condition: SQL): SQL =>
        sql`select _saved_record as _record, _saved_position as _position, _saved_root as _root from ${asTableRows(reversal, saved)} where ${condition}`;
      const isSaved = (name: string | null): name is string => columns.some((each) => each.name === name);

      const taken = table.indexes.flatMap(({ unique, partial, columns: names }) => {
        if (!unique || partial || !names.every(isSaved)) return [];
        const pairs = names.map((each) => ({ theirs: each, ours: each }));
        return where(
          sql`exists (select from ${only(table)} as _live where ${matching(pairs, "_live", table.name)})`,
        );
      });
      const orphaned = parents.flatMap(({ key, parent }) => {
        if (!key?.enforced || portions.some(({ entry }) => overlaps(entry.table, parent))) return [];
        const isSet = key.childColumns.map((each) => sql`${column(table.name, each)} is not null`);
        return where(
          all([
            ...isSet,
            sql`not exists (select from ${only(parent)} as _live where ${matching(pairsOf(key), table.name, "_live")})`,
          ]),
        );
      });
      return [...taken, ...orphaned].map((query) => hindered(query, ""));
    });
}
