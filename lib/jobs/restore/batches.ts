/*
 * Restores the records of one batch. It tries them whole. If that fails it goes on by families, which are the policy's
 * rows with all that changed on their account, and within a family that fails, by rows. So a conflict holds back only
 * the rows that need it.
 */

import { sql } from "drizzle-orm";
import { components } from "../../core/components.ts";
import { chunks, groupBy, halves } from "../../core/lists.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { isBusy } from "../../postgres/client/errors.ts";
import type { SavedPart } from "../../saved/restorable.ts";
import { chunksOf, openRecords, prolong } from "../../saved/restorable.ts";
import type { Restoring } from "./attempt.ts";
import { attempt, awaiting, portionsOf } from "./attempt.ts";
import type { Hindered } from "./conflicts.ts";
import { linksWithin, plainlyHindered, unlessFaulty } from "./conflicts.ts";
import type { Portion } from "./put-back.ts";
import type { Entry } from "./reversal.ts";
import { keyColumns, linksBetween } from "./reversal.ts";
import { siftFamily } from "./sift.ts";

const FAMILIES_AT_A_TIME = 2_000;
/** So many mean that a whole table is locked, and that halving would take hours. */
const LONGEST_BUSY_STREAK = 50;

export async function restoreBatch(state: Restoring, entries: Entry[], keys?: string[]): Promise<void> {
  const { database } = state;
  const [first, ...others] = entries;
  if (!first) return;

  if (!keys) {
    const isDivisible =
      others.length === 0 && linksBetween(first, first).length === 0 && keyColumns(first).length > 0;
    const packed = isDivisible ? await autocommit(database, (tx) => chunksOf(tx, first)) : [];
    const parts: SavedPart[] = packed.length > 0 ? packed.map((chunk) => ({ chunk })) : [{}];
    let isDone = true;
    for (const part of parts)
      if (
        await attempt(
          state,
          entries.map((entry) => ({ entry, part })),
        )
      )
        isDone = false;
    if (isDone) return;
  }

  const roots = await database.transaction(async (tx) => {
    await prolong(tx, first);
    return openRecords(tx, entries, keys);
  });
  if (roots.length === 0) return;
  state.unfinished.push(...entries);
  const families = await database.transaction((tx) => familiesInOrder(tx, portionsOf(entries, roots), roots));
  for (const some of chunks(families, FAMILIES_AT_A_TIME)) await restoreFamilies(state, entries, some, true);
}

/** Each after those that it refers to. Families that refer to each other are one item. */
async function familiesInOrder(tx: Transaction, portions: Portion[], roots: string[]): Promise<string[][]> {
  const links = await unlessFaulty<{ root: string; parent: string }>(
    tx,
    linksWithin(portions).map(
      (pairs) =>
        sql`select distinct _root as root, _to_root as parent from (${pairs}) as _pairs where _root <> _to_root`,
    ),
  );
  const parents = groupBy(links, ({ root }) => root);
  return components(roots, (root) => parents.get(root)?.map(({ parent }) => parent) ?? []);
}

async function restoreFamilies(
  state: Restoring,
  entries: Entry[],
  families: string[][],
  mayLookAhead = false,
): Promise<void> {
  const portions = portionsOf(entries, families.flat());
  const failure = families.length > 0 && (await attempt(state, portions));
  if (!failure) return;
  const [own = []] = families;
  if (entries[0] && isBusy(failure) && (families.length === 1 || state.busyStreak > LONGEST_BUSY_STREAK))
    return state.onConflict(entries[0], own[0] ?? "", failure.message);
  if (families.length === 1) return siftFamily(state, entries, own);

  // Where the policy's own row plainly cannot come back, only those that the report will name are tried, to learn the cause.
  const owners = portions.filter(({ entry }) => entry.change.root);
  const hopeless = mayLookAhead
    ? await state.database.transaction((tx) =>
        unlessFaulty<Hindered>(tx, [...plainlyHindered(portions), ...awaiting(state, owners)]),
      )
    : [];
  const lost = new Set(
    hopeless.flatMap(({ record, root }) => (owners.some(({ entry }) => entry.id === record) ? root : [])),
  );
  const isLost = (family: string[]): boolean => family.every((root) => lost.has(root));
  for (const family of families.filter(isLost))
    if (entries.some(state.wantsCauses)) await siftFamily(state, entries, family);

  const rest = families.filter((family) => !isLost(family));
  for (const some of rest.length < families.length ? [rest] : halves(rest))
    await restoreFamilies(state, entries, some);
}
