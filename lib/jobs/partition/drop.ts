import { sql } from "drizzle-orm";
import { asFailure } from "../../core/errors.ts";
import { wait } from "../../core/limits.ts";
import { sum } from "../../core/lists.ts";
import { LOCK_RESTS_MS } from "../../core/retry.ts";
import { commitBatch } from "../../engine/batch/commit.ts";
import type { Outcome, Turn } from "../../engine/task.ts";
import { task } from "../../engine/task.ts";
import type { TableName } from "../../postgres/catalog/catalog.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { troubleOf } from "../../postgres/client/errors.ts";
import { qualified, text } from "../../postgres/sql.ts";
import type { Rule } from "../../rule/rule.ts";
import { partitioningOf } from "../../rule/timing.ts";
import { detaching, isSetAside, setAside } from "../../saved/aside.ts";
import { addWarning } from "../../state/runs.ts";
import { asideTables } from "../../state/schema.ts";
import type { Partition } from "./catalog.ts";
import { readPartitions } from "./catalog.ts";
import { neededByUndo } from "./needed.ts";
import type { Verdict } from "./verdict.ts";
import { isQuickToTest, testPartition } from "./verdict.ts";

export interface Dropping {
  oid: string;
  /** It is past the cutoff of every group, so it may be dropped even if it has no rows. */
  mayGoEmpty: boolean;
  /** No undo record from before this transaction needs it. */
  undoSince: string;
  tries?: number;
}

const UNDEFINED_TABLE = "42P01";

/** Drops a partition, or sets it aside, in the transaction that counts its rows. If it cannot, later jobs take the rows. */
export async function takePartition(turn: Turn, input: Dropping): Promise<Outcome> {
  const { tries = 0 } = input;
  let seen: string | undefined;
  try {
    return await commitBatch(turn, async (tx) => {
      const started = performance.now();
      const trial = await judgeNow(tx, turn, input);
      const ms = performance.now() - started;
      const isQuick = trial !== undefined && (await isQuickToTest(tx, trial.partition, ms));
      if (!trial || !(isQuick || trial.isProven)) return {};
      const { partition } = trial;
      seen = displayName(partition);

      // The parent first, as a writer takes them, so that none can deadlock with this.
      await Promise.all([
        tx.affect(sql`lock table only ${qualified(partition.parent)} in access exclusive mode`),
        tx.affect(sql`lock table ${qualified(partition)} in share mode`),
      ]);
      const verdict = await judgeNow(tx, turn, input, trial, isQuick);
      if (!verdict) return {};

      const rows = sum([...verdict.rows.values()]);
      if (verdict.rows.size > 0 && isSetAside(turn.rule))
        await setAside(tx, turn.id, turn.rule, partition, rows);
      else
        await Promise.all([
          tx.affect(detaching(partition)),
          tx.affect(sql`drop table ${qualified(partition)}`),
        ]);
      if (partition.parent.name !== turn.rule.table.name) await dropEmptiedParents(tx, turn.rule, partition);
      return {
        rows: verdict.rows,
        removed: rows,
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

/** The jobs for rows then take its rows, and a later run drops it empty. */
async function giveUp({ engine, id }: Turn, name = "a partition"): Promise<Outcome> {
  const warning = `${name} was not dropped, because other transactions kept its table locked. Its rows go one by one.`;
  await engine.database.transaction((tx) => addWarning(tx, id, warning));
  return {};
}

/** A partition that had only this one left, and whose range of time ends with it, has nothing more to hold. */
async function dropEmptiedParents(
  tx: Transaction,
  rule: Rule,
  { parent, range }: Pick<Partition, "parent" | "range">,
): Promise<void> {
  const [above] = await tx.rows<Pick<TableName, "schema" | "name">>(sql`
    select n.nspname as schema, p.relname as name
    from pg_class c join pg_inherits on inhrelid = c.oid join pg_class p on p.oid = inhparent join pg_namespace n on n.oid = p.relnamespace
    join pg_partitioned_table on partrelid = p.oid and partstrat = 'r'
    join pg_attribute on attrelid = p.oid and attnum = partattrs[0] and attname = ${text(partitioningOf(rule)?.column.name ?? "")}
    where c.oid = format('%I.%I', ${text(parent.schema)}, ${text(parent.name)})::regclass and c.oid <> ${text(rule.table.oid)}::oid
      and substring(pg_get_expr(c.relpartbound, 0) from ' TO \\(''?(.*?)''?\\)$') = ${text(range?.to ?? null)}
      and pg_has_role(c.relowner, 'USAGE') and pg_has_role(p.relowner, 'USAGE')
      and not exists (select from pg_inherits where inhparent = c.oid)
      and not exists (select from pg_depend where refobjid = c.oid and classid = 'pg_rewrite'::regclass)
      and not exists (select from ${asideTables} where origin -> 'parent' = ${JSON.stringify(parent)}::jsonb)`);
  if (!above) return;
  await Promise.all([
    tx.affect(sql`alter table ${qualified(above)} detach partition ${qualified(parent)}`),
    tx.affect(sql`drop table ${qualified(parent)}`),
  ]);
  await dropEmptiedParents(tx, rule, { parent: above, range });
}
