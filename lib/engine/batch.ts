import { groupBy } from "../lists.ts";
import {
  act,
  actDirectly,
  actOnAll,
  type Counts,
  claim,
  countRows,
  directStep,
  loneStep,
} from "../postgres/batch.ts";
import type { Cohort } from "../postgres/cohort.ts";
import { inPages } from "../postgres/find.ts";
import type { Group } from "../postgres/groups.ts";
import { isAmong, type Row, seedOf } from "../postgres/rows.ts";
import { isExternalStep } from "../postgres/rule.ts";
import { commitBatch, Overdrawn } from "./commit.ts";
import { actOutside } from "./external.ts";
import { budgetName } from "./guard.ts";
import { blamesRows, isolating } from "./isolate.ts";
import type { Stretch } from "./stretch.ts";
import { batchSize, checkpoint, cohortsOf, type Work } from "./work.ts";

/** Whole stretches can go at once where the rule allows it and no exact count is asked for. */
export function canSweep(work: Work, cohort: Pick<Cohort, "rule" | "steps">): boolean {
  const { batchSize, rowsPerRun } = work.pace;
  return (
    !work.contended && batchSize === undefined && rowsPerRun === undefined && loneStep(cohort) !== undefined
  );
}

/** The fast path: no row comes to this process. False if the stretch must be taken row by row. */
export async function sweep(work: Work, cohort: Cohort, stretch: Stretch): Promise<boolean> {
  const step = loneStep(cohort);
  if (!step || stretch.size > batchSize(work) || !canSweep(work, cohort)) return false;
  const within = stretch.pages && inPages(cohort.rule.table, stretch.pages);
  try {
    let counts: Counts | undefined;
    stretch.found += await commitBatch(work, async (tx) => {
      counts = await actOnAll(tx, cohort, step, within);
      return { counts: counts ?? new Map() };
    });
    return counts !== undefined;
  } catch (error) {
    if (error instanceof Overdrawn || blamesRows(work, error)) return false;
    throw error;
  }
}

/** One batch of rows that were found to match. Their lookups and the whole rule are read again. */
export async function actOnRows(work: Work, rows: Row[]): Promise<void> {
  const byGroup = groupBy(rows, ({ group }) => budgetName(group));
  const groups = [...byGroup.values()].map(
    (members): Group => ({ values: members[0]?.group ?? [], size: members.length }),
  );

  for (const cohort of await cohortsOf(work, groups)) {
    const members = cohort.groups.flatMap(({ values }) => byGroup.get(budgetName(values)) ?? []);
    try {
      if (cohort.steps.some(isExternalStep)) await actOutside(work, cohort, members);
      else await isolating(work, cohort, members, (some) => actInDatabase(work, cohort, some));
    } catch (error) {
      if (!(error instanceof Overdrawn)) throw error;
      // Some of the groups are held now. The others need not wait for them.
      await checkpoint(work);
      await actOnRows(work, members);
    }
  }
}

async function actInDatabase(work: Work, cohort: Cohort, rows: Row[]): Promise<void> {
  const { table } = cohort.rule;
  const step = work.contended && table.lockable ? undefined : directStep(cohort);
  let busy = 0;
  const acted = await commitBatch(work, async (tx, undo) => {
    if (step) return { counts: await actDirectly(tx, cohort, step, isAmong(table, seedOf(rows))) };
    const locked = await claim(tx, cohort, rows);
    const conflicts = await act(tx, cohort, locked.claimed, { undo });
    busy = locked.busy;
    return { counts: countRows(locked.claimed), conflicts };
  });
  // A row that the statement missed may only have moved since it was found.
  work.tally.busy += step ? rows.length - acted : busy;
}
