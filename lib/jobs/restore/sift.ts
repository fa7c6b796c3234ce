import { sql } from "drizzle-orm";
import { components } from "../../core/components.ts";
import { asFailure, MOST_ERRORS } from "../../core/errors.ts";
import { groupBy, halves } from "../../core/lists.ts";
import { overlaps } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { troubleOf } from "../../postgres/client/errors.ts";
import { savedPart } from "../../saved/restorable.ts";
import type { Restoring } from "./attempt.ts";
import { awaiting, inBatch, portionsOf } from "./attempt.ts";
import type { Hindered, SavedRow } from "./conflicts.ts";
import { linksWithin, plainlyHindered, unlessFaulty } from "./conflicts.ts";
import type { Portion } from "./put-back.ts";
import { putBack } from "./put-back.ts";
import type { Placed } from "./read-back.ts";
import { readBack } from "./read-back.ts";
import type { Entry } from "./reversal.ts";

const idOf = ({ record, position }: Pick<SavedRow, "record" | "position">): string => `${record} ${position}`;

/** Puts back all of a family that can come back, in one transaction, so that a child's trigger cannot spoil a parent unseen. */
export async function siftFamily(state: Restoring, entries: Entry[], roots: string[]): Promise<void> {
  const whole = portionsOf(entries, roots);
  const entryOf = (row: SavedRow): Entry | undefined => entries.find(({ id }) => id === row.record);
  const portionsFor = (rows: SavedRow[]): Portion[] =>
    entries.flatMap((entry) => {
      const positions = rows.flatMap(({ record, position }) => (record === entry.id ? position : []));
      return positions.length > 0 ? { entry, part: { positions } } : [];
    });
  let causes: Hindered[] = [];

  const failure = await inBatch(state, whole, async (tx) => {
    const { groups, parentsOf } = await rowsInOrder(tx, whole);
    causes = await unlessFaulty<Hindered>(tx, awaiting(state, whole));
    const suspects = new Set((await unlessFaulty<Hindered>(tx, plainlyHindered(whole))).map(idOf));
    const left = new Set(causes.map(idOf));
    const [counts, placed]: [Map<Portion, number>, Placed[]] = [new Map(), []];

    async function sift(some: SavedRow[][]): Promise<void> {
      const free: SavedRow[][] = [];
      for (const group of some) {
        const isNamed = causes.length >= MOST_ERRORS && group.some((row) => suspects.has(idOf(row)));
        if (isNamed || group.some((row) => [row, ...parentsOf(row)].some((each) => left.has(idOf(each)))))
          for (const row of group) left.add(idOf(row));
        else free.push(group);
      }
      if (free.length === 0) return;
      try {
        const done = await tx.savepoint((trial) =>
          putBack(trial, state.catalog.within(trial), portionsFor(free.flat())),
        );
        for (const [portion, rows] of done.counts) counts.set(portion, rows);
        placed.push(...done.placed);
      } catch (error) {
        if (troubleOf(error) !== "faulty") throw error;
        for (const half of halves(free)) await sift(half);
        if (free.length > 1) return;
        for (const row of free.flat()) left.add(idOf(row));
        causes.push(
          ...free
            .flat()
            .slice(0, 1)
            .map((row) => ({ ...row, cause: asFailure(error).message })),
        );
      }
    }
    await sift(groups);
    const isReverted = ({ reversal }: Placed): boolean =>
      entries.some(({ change, table }) => change.written && overlaps(table, reversal.table));
    await readBack(
      tx,
      placed.filter((each) => !each.addresses && !isReverted(each)),
    );
    return counts;
  });

  for (const row of failure ? [] : causes) {
    const entry = entryOf(row);
    if (entry) state.onConflict(entry, row.root, row.cause);
  }
  if (failure && entries[0]) state.onConflict(entries[0], roots[0] ?? "", failure.message);
}

/** Each after the rows that it needs, and after the policy's own row. Rows that need each other are one group. */
async function rowsInOrder(
  tx: Transaction,
  portions: Portion[],
): Promise<{ groups: SavedRow[][]; parentsOf(row: SavedRow): SavedRow[] }> {
  const deletionsFirst = portions.toSorted(
    (a, b) => Number(b.entry.change.kind === "delete") - Number(a.entry.change.kind === "delete"),
  );
  const listed = await Promise.all(
    deletionsFirst.map(({ entry, part }) =>
      tx.rows<SavedRow>(
        sql`select _record as record, _position as position, _root as root from ${savedPart(entry, part)} as _saved order by 2`,
      ),
    ),
  );
  const rows = new Map(listed.flat().map((row) => [idOf(row), row]));
  const owners = groupBy(
    listed.flatMap((own, index) => (deletionsFirst[index]?.entry.change.root ? own : [])),
    ({ root }) => root,
  );
  const links = groupBy(
    await unlessFaulty<{ row: string; parent: string }>(
      tx,
      linksWithin(portions).map(
        (pairs) =>
          sql`select _record || ' ' || _position as row, _to_record || ' ' || _to_position as parent from (${pairs}) as _pairs`,
      ),
    ),
    ({ row }) => row,
  );
  const parentsOf = (row: SavedRow): SavedRow[] => [
    ...(owners.get(row.root) ?? []),
    ...(links.get(idOf(row)) ?? []).flatMap(({ parent }) => rows.get(parent) ?? []),
  ];
  return { groups: components([...rows.values()], parentsOf), parentsOf };
}
