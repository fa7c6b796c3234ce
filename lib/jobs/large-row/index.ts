import { commitBatch } from "../../engine/batch/commit.ts";
import type { Job, JobKind, LargeRow } from "../../engine/job.ts";
import { takeSlice } from "../../engine/rows.ts";
import { jobFor } from "../../engine/sources/index.ts";
import type { KeysSlice } from "../../engine/sources/keys.ts";
import { keys, keysSlice } from "../../engine/sources/keys.ts";
import type { Task } from "../../engine/task.ts";
import { task } from "../../engine/task.ts";
import { groupId } from "../../rule/groups.ts";
import { addJobs, statusesOfSlice, WORKABLE } from "../../state/jobs.ts";
import { takeApart } from "./apart.ts";
import { openLedger } from "./pages.ts";
import { reviewPartial } from "./review.ts";
import { watchFamily } from "./watch.ts";

/* A row whose family or resources are too much for one batch gets a job of its own, behind the others. */

type LargeSlice = KeysSlice & { large: true };

export const largeRow: JobKind<LargeSlice> = {
  takes: (slice) => slice.kind === "keys" && "large" in slice,
  do: (job, slice) => takeSlice(inPieces(job), keys, slice),
  review: reviewPartial,
};

/** The same job, which takes a large row a piece at a time where it meets it. */
export function inPieces(job: Job): Job {
  const watch = watchFamily();
  return {
    ...job,
    isPrepaid: true,
    whenTooLarge: (large) =>
      large.by === "family"
        ? (turn) => takeApart(turn, { row: large.row, branch: 0, since: turn.tally.progress, watch })
        : (large.ledger?.relist ?? task(openLedger, { ...large, watch })),
  };
}

/** Makes the row's job. The row is drawn from the guard's budget now, since by its last batch it would be too late to hold it. */
export const putOff =
  ({ groupSet: { groups }, row }: LargeRow): Task =>
  (turn) =>
    commitBatch(turn, async (tx) => {
      const slice: LargeSlice = { ...keysSlice([row.key]), large: true };
      const before = await statusesOfSlice(tx, turn.id, slice);
      if (!before.some((status) => WORKABLE.includes(status)))
        addJobs(tx, turn.id, [jobFor(turn.rule, slice)]);
      const own = groups.filter(
        ({ values }) => before.length === 0 && groupId(values) === groupId(row.group),
      );
      return { booked: new Map(own.map((group) => [group, 1])) };
    });
