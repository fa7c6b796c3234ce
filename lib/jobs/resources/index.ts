/* Deletes the objects, faces and collections whose rows can no longer be restored, unless some row names them by now. */

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { Job, JobKind } from "../../engine/job.ts";
import { deleteMarked } from "../../engine/outside/marked.ts";
import { findNamers } from "../../engine/outside/spare.ts";
import { survey } from "../../engine/survey.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { rowSetOf } from "../../postgres/rows.ts";
import { all } from "../../postgres/sql.ts";
import { namedAmong } from "../../rule/resources/keys-named.ts";
import type { Resource } from "../../rule/resources/service.ts";
import type { Sharing } from "../../rule/resources/survivors.ts";
import type { MarkSet } from "../../rule/row-marks.ts";
import { markDigest } from "../../rule/row-marks.ts";
import type { GroupSet, OutsideStep, Rule } from "../../rule/rule.ts";
import { isDatabaseStep, removesRows, stampsIn, wholeRule } from "../../rule/rule.ts";
import { isScoped } from "../../rule/scope.ts";
import { readCopies } from "../../saved/copies.ts";
import { isDueBy, keysSavedIn, readDeferred } from "../../saved/deferred.ts";
import type { NewJob } from "../../state/jobs.ts";
import type { DigestRange } from "../../state/marks.ts";
import { inSet, rangesOf } from "../../state/marks.ts";
import { marks } from "../../state/schema.ts";
import type { Slice } from "../../state/types.ts";
import { deletingSteps, isTakenUpBy, stepFor } from "./owners.ts";

interface ResourcesSlice extends DigestRange {
  kind: "resources";
  set: MarkSet;
}

export const resources: JobKind<ResourcesSlice> = {
  takes: ({ kind }) => kind === "resources",

  async plan({ database }, rule, run) {
    if (isScoped(run) || deletingSteps(rule).length === 0) return undefined;
    const isDue = isDueBy(sql`${run.now}::text::timestamptz`);
    const before: NewJob[] = [];
    for (const { policy, kind, subject } of await autocommit(database, (tx) =>
      readDeferred(tx, all([isDue, isTakenUpBy(rule)])),
    )) {
      const set = { policy, kind, subject };
      const step = stepFor(rule, set);
      if (!step) continue;
      const ranges = await database.transaction(async (tx) => {
        await postponeSaved(tx, rule, step, set, isDue);
        return rangesOf(tx, set, isDue, step.service.rowsPerJob);
      });
      for (const { from, to, marks: count } of ranges) {
        const slice: ResourcesSlice = { kind: "resources", set, from, to };
        before.push({ slice, label: `${count} ${step.service.noun} whose undo has ended` });
      }
    }
    return { before };
  },

  async do(job, slice) {
    const rule = await job.readRule();
    const step = stepFor(rule, slice.set);
    if (step)
      await deleteDeferred(
        job,
        rule,
        step,
        slice.set,
        isDueBy(sql`${job.run.now}::text::timestamptz`),
        slice,
      );
  },
};

export async function deleteDeferred(
  job: Job,
  rule: Rule,
  step: OutsideStep,
  set: MarkSet,
  isDue: SQL,
  range: Slice & DigestRange,
): Promise<void> {
  const groupSets = await viewsOf(job, rule);
  async function findLastNamers(tx: Transaction, wanted: Resource[]): Promise<Map<string, Sharing>> {
    const [first = new Map(), ...others] = await Promise.all(
      groupSets.map((groupSet) => findNamers({ tx, rows: rowSetOf([]) }, groupSet, step.store, wanted)),
    );
    return new Map(
      [...first].filter(([id]) => others.every((other) => (other.get(id) ?? "ours") !== "ours")),
    );
  }
  await deleteMarked(job, { set, isDue, step, findNamers: findLastNamers }, range);
}

/** A row that the policy has finished with counts as gone. Without a stamp it must also be expired, which takes its group's settings. */
async function viewsOf({ engine, run }: Job, rule: Rule): Promise<GroupSet[]> {
  const isStamped = rule.steps
    .filter(isDatabaseStep)
    .some(({ related, writes }) => !related && stampsIn(writes).length > 0);
  const groupSets: GroupSet[] = [];
  if (!removesRows(rule) && !isStamped)
    await survey(engine.database, rule, run, async (_tx, groupSet) => void groupSets.push(groupSet));
  return groupSets.length > 0 ? groupSets : [wholeRule(rule)];
}

/** A policy with no step for the store leaves no mark on the rows that it saves. What those name is looked at by the next run. */
async function postponeSaved(
  tx: Transaction,
  rule: Rule,
  step: OutsideStep,
  set: MarkSet,
  isDue: SQL,
): Promise<void> {
  const copies = await readCopies(tx, rule.catalog.within(tx), { onlyRestorable: true });
  const due = sql`(select container as _container, name as _name from ${marks} where ${inSet(set)} and ${isDue}) as _things`;
  for (const source of rule.resourceColumns.filter(({ store }) => store === step.store)) {
    const keys = keysSavedIn(copies, source);
    if (!keys) continue;
    await tx.affect(sql`update ${marks} set due_at = now() where ${inSet(set)} and digest in (
      select ${markDigest(sql`_container`, sql`_name`)} from (${namedAmong(due, keys, source)}) as _named)`);
  }
}
