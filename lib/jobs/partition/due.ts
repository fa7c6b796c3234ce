import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { sum } from "../../core/lists.ts";
import type { Share } from "../../engine/job.ts";
import type { Region } from "../../engine/sources/source.ts";
import type { AsOf } from "../../engine/survey.ts";
import { survey } from "../../engine/survey.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { countRows } from "../../postgres/rows.ts";
import { any, cast, list, name, qualified, texts } from "../../postgres/sql.ts";
import { estimateRows } from "../../rule/count.ts";
import type { GroupSet, Rule } from "../../rule/rule.ts";
import { isDatabaseStep, removesRows, soleTiming } from "../../rule/rule.ts";
import { settleGroups } from "../../rule/settle.ts";
import type { Partitioning } from "../../rule/timing.ts";
import { partitioningOf } from "../../rule/timing.ts";
import { maySearchSaved } from "../../saved/search.ts";
import type { Partition } from "./catalog.ts";
import { isInRange, readPartitions } from "./catalog.ts";
import { neededByUndo } from "./needed.ts";
import { cutoffsOf, hindranceOf, isProvenByBounds, MOST_PAGES_COUNTED, STRADDLES } from "./verdict.ts";
/** What a rule that drops partitions finds before it starts. */
export interface DuePartitions {
  partitioning: Partitioning;
  /** Those that may hold expired rows. One with no `reason` is to be tested, and dropped if it passes. */
  partitions: (Partition & { reason?: string; mayGoEmpty: boolean; estimate?: number })[];
  /** The rows of other partitions that lie in the ranges of the estimated ones. */
  rowsBeside: number;
  /** Undo records from before this transaction id need none of them. */
  undoSince: string;
}

export const dropsPartitions = ({ steps, inScope }: Rule): boolean =>
  !inScope && steps.some((step) => isDatabaseStep(step) && step.dropsPartitions);

/** A run for one group or tenant drops none. */
export async function findDue(
  database: Database,
  rule: Rule,
  asOf: AsOf,
): Promise<DuePartitions | undefined> {
  const partitioning = partitioningOf(rule);
  if (!partitioning || !dropsPartitions(rule)) return undefined;
  const { timing, timeAt } = partitioning;
  const cutoffs = new Set<string | null>();
  const note = (groupSet: GroupSet): void => {
    for (const cutoff of removesRows(groupSet) ? cutoffsOf(groupSet, partitioning) : []) cutoffs.add(cutoff);
  };
  const { failures } = await survey(database, rule, asOf, async (_tx, groupSet) => note(groupSet));
  if (cutoffs.size === 0 && rule.groupBy.length > 0) {
    // An empty table has no group to ask for its period, so the default one counts.
    const nobody = { values: rule.groupBy.map(() => null), size: 0 };
    (await settleGroups(database, rule, asOf.now, [nobody])).groupSets.forEach(note);
  }

  return autocommit(database, async (tx) => {
    const [leaves, [state], hasUndo] = await Promise.all([
      readPartitions(tx, rule.table, partitioning),
      tx.rows<{ undoSince: string }>(
        sql`select pg_snapshot_xmin(pg_current_snapshot())::text as "undoSince"`,
      ),
      maySearchSaved(tx),
    ]);
    const every = cast(texts([...cutoffs]), `${timing.type}[]`);
    const places = await tx.rows<{
      hasBegun: boolean;
      isPast: boolean;
      isPastAll: boolean;
      isProven: boolean;
      isLast: boolean;
    }>(sql`
      select coalesce(${timeAt(sql`_from`)} < any(${every}), true) as "hasBegun",
        ${timeAt(sql`_to`)} <= any(${every}) as "isPast", ${timeAt(sql`_to`)} <= all(${every}) as "isPastAll", ${isProvenByBounds(rule, partitioning, sql`_from`)} as "isProven",
        _to is not null and rank() over (order by _to desc nulls last) = 1 and count(*) filter (where _from is not null and _to is null) over () = 0 and exists (
          select from pg_partitioned_table where partrelid = ${rule.table.oid}::text::oid and partstrat = 'r') as "isLast"
      from unnest(${boundsOf(partitioning, leaves)}) with ordinality as _bounds (_from, _to, _n) order by _n`);
    const past = leaves.filter((_, index) => places[index]?.isPast);
    const needed = hasUndo && past.length > 0 ? await neededByUndo(tx, rule, partitioning, past) : new Set();

    const partitions: DuePartitions["partitions"] = [];
    for (const [index, leaf] of leaves.entries()) {
      const place = places[index];
      if (!place?.hasBegun) continue;
      const reason = reasonFor(leaf, place, needed.has(leaf.oid));
      const isLarge = place.isProven && leaf.pages > MOST_PAGES_COUNTED;
      const isEstimated = isLarge && !(reason ?? hindranceOf(rule) ?? leaf.hindrance);
      partitions.push({
        ...leaf,
        reason,
        mayGoEmpty: place.isPastAll && failures.length === 0,
        estimate: isEstimated ? await estimateRows(tx, leaf) : undefined,
      });
    }
    const rowsBeside = await countBeside(tx, rule, partitioning, partitions);
    return { partitioning, partitions, rowsBeside, undoSince: state?.undoSince ?? "0" };
  });
}

const boundsOf = ({ column }: Partitioning, some: Partition[]): SQL =>
  list(
    (["from", "to"] as const).map((end) =>
      cast(texts(some.map(({ range }) => range?.[end] ?? null)), `${column.type}[]`),
    ),
  );

/** A count leaves out whole ranges, which sub-partitions can share. Every row in those ranges matches. */
async function countBeside(
  tx: Transaction,
  { table }: Rule,
  partitioning: Partitioning,
  partitions: DuePartitions["partitions"],
): Promise<number> {
  const estimated = partitions.filter(({ estimate }) => estimate !== undefined);
  if (estimated.length === 0) return 0;
  const others = partitions.filter(({ estimate }) => estimate === undefined);
  const overlapping = await tx.rows<{ n: number }>(sql`
    select _n as n from unnest(${boundsOf(partitioning, others)}) with ordinality as _other (_from, _to, _n)
    where exists (
      select from unnest(${boundsOf(partitioning, estimated)}) as _large (_from, _to)
      where (_other._from < _large._to and _large._from < _other._to) is not false)`);
  const isLeftOut = any(estimated.map((each) => sql`(${isInRange(partitioning.value, partitioning, each)})`));
  const counts = overlapping
    .flatMap(({ n }) => others[n - 1] ?? [])
    .map((each) => countRows(tx, sql`${qualified(each)} as ${name(table.name)} where ${isLeftOut}`));
  return sum(await Promise.all(counts));
}

function reasonFor(
  { range }: Partition,
  { isPast, isLast }: { isPast: boolean; isLast: boolean },
  isNeeded: boolean,
): string | undefined {
  if (!range) return "it is a default partition";
  if (!isPast) return STRADDLES;
  // Tools such as pg_partman work out the next partition from the last.
  if (isLast) return "it is the last partition, so it is emptied and left";
  return isNeeded ? "an undo record may have to put rows back into it" : undefined;
}

/** True of the rows that lie in none of these. */
function besides({ partitioning }: DuePartitions, some: Partition[]): SQL | undefined {
  const { value } = partitioning;
  const ranges = some.map((each) => sql`(${isInRange(value, partitioning, each)})`);
  return some.length > 0 ? sql`(not ${any(ranges)} or ${value} is null)` : undefined;
}

/** The rows that will go one by one, unless a partition fails its test, and about how many lie among them. */
export async function notToBeDropped(
  tx: Transaction,
  rule: Rule,
  due: DuePartitions,
): Promise<Region | undefined> {
  if (hindranceOf(rule) || !soleTiming(rule)) return undefined;
  const isDroppable = ({ reason, hindrance }: DuePartitions["partitions"][number]): boolean =>
    !reason && !hindrance;
  const staying = due.partitions.filter((each) => !isDroppable(each));
  return {
    among: besides(due, due.partitions.filter(isDroppable)),
    rows: sum(await Promise.all(staying.map((each) => estimateRows(tx, each)))),
  };
}

/** The partitions whose rows are estimated are left out of every count. */
export function uncountedOf(due: DuePartitions): NonNullable<Share["uncounted"]> {
  const estimated = due.partitions.filter(({ estimate }) => estimate !== undefined);
  return {
    narrowing: besides(due, estimated),
    rows: due.rowsBeside + sum(estimated.map(({ estimate = 0 }) => estimate)),
  };
}
