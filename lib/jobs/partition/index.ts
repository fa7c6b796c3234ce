import { sql } from "drizzle-orm";
import type { JobKind } from "../../engine/job.ts";
import { work } from "../../engine/loop.ts";
import { task } from "../../engine/task.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { texts } from "../../postgres/sql.ts";
import type { Dropping } from "./drop.ts";
import { takePartition } from "./drop.ts";
import { findDue, notToBeDropped, uncountedOf } from "./due.ts";

interface PartitionsSlice {
  kind: "partitions";
  partitions: Omit<Dropping, "undoSince">[];
  undoSince: string;
}

/** Drops whole partitions, one at a time. The jobs for rows take the rows of those that stay. */
export const partitions: JobKind<PartitionsSlice> = {
  takes: ({ kind }) => kind === "partitions",

  async plan({ database }, rule, asOf) {
    const due = await findDue(database, rule, asOf);
    if (!due) return undefined;
    const droppable = due.partitions.flatMap(({ oid, reason, mayGoEmpty }) =>
      reason ? [] : [{ oid, mayGoEmpty }],
    );
    const slice: PartitionsSlice = { kind: "partitions", partitions: droppable, undoSince: due.undoSince };
    const jobs =
      droppable.length > 0
        ? [{ slice, label: `${rule.table.name}, ${droppable.length} expired partitions` }]
        : [];
    return {
      before: jobs,
      // More partitions may be empty once the rows have gone. Under undo, the run's own records need those.
      after: rule.policy.undo ? [] : jobs,
      isSequential: jobs.length > 0,
      uncounted: uncountedOf(due),
      region: await autocommit(database, (tx) => notToBeDropped(tx, rule, due)),
    };
  },

  async do(job, slice) {
    const { engine, tally, limits } = job;
    const attached = await autocommit(engine.database, (tx) =>
      tx.rows<{ oid: string }>(sql`select oid::text from pg_class
        where oid = any(${texts(slice.partitions.map(({ oid }) => oid))}::oid[]) and relispartition`),
    );
    const left = slice.partitions.filter(({ oid }) => attached.some((each) => each.oid === oid));
    for (const [index, partition] of left.entries()) {
      const rest: PartitionsSlice = { ...slice, partitions: left.slice(index) };
      Object.assign(tally, { rest, hasBegun: index > 0 });
      limits.onProgress?.(index / left.length);
      await work(job, task(takePartition, { ...partition, undoSince: slice.undoSince }));
      if (tally.stop) return;
    }
  },
};
