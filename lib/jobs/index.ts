import { RetentionError } from "../core/errors.ts";
import type { Engine } from "../engine/engine.ts";
import type { Job, JobKind, Share } from "../engine/job.ts";
import { catching } from "../engine/loop.ts";
import type { Task, Turn } from "../engine/task.ts";
import type { Rule } from "../rule/rule.ts";
import type { Run } from "../state/runs.ts";
import type { Budget } from "../state/schema.ts";
import type { Slice } from "../state/types.ts";
import { archive } from "./archive/index.ts";
import { erasure } from "./erasure/index.ts";
import { handOffs } from "./hand-off/index.ts";
import { largeRow } from "./large-row/index.ts";
import { notices } from "./notice/index.ts";
import { orphans } from "./orphans/index.ts";
import { partitions } from "./partition/index.ts";
import { resources } from "./resources/index.ts";
import { rows } from "./rows/index.ts";

/**
 * Each kind of job. A job's slice says what it is to do, and the first kind that takes the slice does it.
 *
 * - `rows` takes expired rows in batches. A row and its family go in one transaction.
 * - `largeRow` takes one row with thousands of resources, or under `gradually` of descendants. It works from the leaves
 *   up, tests the row again in every batch, and stops if it has been kept meanwhile.
 * - `erasure` runs the same batches on one person's rows, takes them out of our saved rows, and looks again for the receipt.
 */
export const JOB_KINDS: JobKind[] = [
  largeRow,
  rows,
  partitions,
  erasure,
  archive,
  resources,
  orphans,
  notices,
  handOffs,
];

/** Does a job as far as the gates allow, and leaves on its tally how that ended. It never rejects. */
export function doJob(job: Job, slice: Slice): Promise<void> {
  return catching(job, () => {
    const kind = JOB_KINDS.find((each) => each.takes?.(slice));
    // Slices are stored, so one may come from a later release. It must never pass for finished.
    if (!kind?.do)
      throw new RetentionError(
        "permanent",
        `This release cannot do a job of the kind "${slice.kind}". Upgrade pg-retention.`,
      );
    const chores = JOB_KINDS.flatMap((each) => (each !== kind && each.chores?.(job.policy)) || []);
    const choreDue = (turn: Turn): Task | undefined => chores.map((due) => due(turn)).find(Boolean);
    return kind.do({ ...job, choreDue }, slice);
  });
}

/** What the other kinds take off the hands of the jobs for rows. */
export async function planShare(engine: Engine, rule: Rule, run: Run, approved?: Budget[]): Promise<Share> {
  const shares: Share[] = [];
  for (const kind of JOB_KINDS)
    shares.push((await kind.plan?.(engine, rule, run, approved)) ?? { before: [] });
  return {
    ...Object.assign({}, ...shares),
    before: shares.flatMap(({ before }) => before),
    after: shares.flatMap(({ after = [] }) => after),
    budgets: shares.flatMap(({ budgets = [] }) => budgets),
  };
}
