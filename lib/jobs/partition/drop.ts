import { sql } from "drizzle-orm";
import { asFailure } from "../../core/errors.ts";
import { wait } from "../../core/limits.ts";
import { sum } from "../../core/lists.ts";
import { LOCK_RESTS_MS } from "../../core/retry.ts";
import { commitBatch, leaveForNextRun } from "../../engine/batch/commit.ts";
import type { Outcome, Turn } from "../../engine/task.ts";
import { task } from "../../engine/task.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { troubleOf } from "../../postgres/client/errors.ts";
import { qualified } from "../../postgres/sql.ts";
import { partitioningOf } from "../../rule/timing.ts";
import { detaching, isSetAside, setAside } from "../../saved/aside.ts";
import { addWarning } from "../../state/runs.ts";
import type { Partition } from "./catalog.ts";
import { readPartitions } from "./catalog.ts";
import { neededByUndo } from "./needed.ts";
import type { Verdict } from "./verdict.ts";
import { SLOW_MS, testPartition } from "./verdict.ts";

export interface Dropping {
  oid: string;
  /** It is past the cutoff of every group, so it may be dropped even if it has no rows. */
  mayGoEmpty: boolean;
  /** No undo record from before this transaction needs it. */
  undoSince: string;
  tries?: number;
}

/** If the test of the rows takes at most this long, it is run again under the parent's lock, where no writer can deadlock with it. */
const QUICK_MS = 100;
const UNDEFINED_TABLE = "42P01";

/** Drops a partition, or sets it aside, in the transaction that counts its rows. If it cannot, later jobs take the rows. */
export async function takePartition(turn: Turn, input: Dropping): Promise<Outcome> {
  const { tries = 0 } = input;
  let seen: { name: string; hasRows: boolean } | undefined;
  try {
    return await commitBatch(turn, async (tx) => {
      const started = performance.now();
      const trial = await judgeNow(tx, turn, input);
      const ms = performance.now() - started;
      if (!trial || (ms > SLOW_MS && !trial.isProven)) return {};
      const { partition } = trial;
      seen = { name: displayName(partition), hasRows: trial.rows.size > 0 };

      const locksAll = trial.isProven || ms < QUICK_MS;
      if (locksAll)
        await tx.affect(sql`lock table only ${qualified(partition.parent)} in access exclusive mode`);
      await tx.affect(sql`lock table ${qualified(partition)} in share mode`);
      const verdict = await judgeNow(tx, turn, input, trial, ms < QUICK_MS);
      if (!verdict) return {};

      const rows = sum([...verdict.rows.values()]);
      if (verdict.rows.size > 0 && isSetAside(turn.rule))
        await setAside(tx, turn.id, turn.rule, partition, rows);
      else
        await Promise.all([
          tx.affect(detaching(partition)),
          tx.affect(sql`drop table ${qualified(partition)}`),
        ]);
      return {
        rows: verdict.rows,
        size: 1,
        counts: { partitions: 1, dropped: rows, estimated: verdict.isEstimate ? rows : 0 },
      };
    });
  } catch (error) {
    // Another run has taken it. If some other table is missing, the jobs for rows will say so.
    if (asFailure(error).code === UNDEFINED_TABLE) return {};
    const trouble = troubleOf(error);
    if (!trouble) throw error;
    if (trouble !== "busy") return {};
    const restMs = LOCK_RESTS_MS[tries];
    if (restMs === undefined) return giveUp(turn, seen);
    await wait(restMs, turn.limits);
    return { next: [task(takePartition, { ...input, tries: tries + 1 })] };
  }
}

type Passed = Exclude<Verdict, { reason: string }> & { partition: Partition };

/** Reads the catalog again and tests the rows, unless the bounds have proved them and counting is slow. Undefined where it must stay. */
async function judgeNow(
  tx: Transaction,
  { rule, run }: Turn,
  input: Dropping,
  before?: Passed,
  isQuick = false,
): Promise<Passed | undefined> {
  const partitioning = partitioningOf(rule);
  const [partition] = partitioning ? await readPartitions(tx, rule.table, partitioning, input.oid) : [];
  if (!partitioning || !partition) return undefined;
  // The locks were taken by name.
  const identityOf = ({ schema, name, parent, range }: Partition): string =>
    JSON.stringify([schema, name, parent, range]);
  if (before && identityOf(before.partition) !== identityOf(partition)) return undefined;
  if ((await neededByUndo(tx, rule, partitioning, [partition], input.undoSince)).size > 0) return undefined;
  if (before?.isProven && !isQuick)
    return partition.hindrance || partition.hasDependents ? undefined : before;

  const verdict = await testPartition(tx, rule, run.now, partitioning, partition);
  return "rows" in verdict && (verdict.rows.size > 0 || input.mayGoEmpty)
    ? { ...verdict, partition }
    : undefined;
}

/** Where it has rows, the jobs that would take them one by one are stopped too. */
async function giveUp(turn: Turn, seen = { name: "a partition", hasRows: true }): Promise<Outcome> {
  const warning = `${seen.name} was not dropped, because other transactions kept its table locked.`;
  if (seen.hasRows) return leaveForNextRun(turn, warning);
  await turn.engine.database.transaction((tx) =>
    addWarning(tx, turn.id, `${warning} The next run tries again.`),
  );
  return {};
}
