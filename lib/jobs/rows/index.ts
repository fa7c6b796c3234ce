import type { JobKind } from "../../engine/job.ts";
import { takeSlice } from "../../engine/rows.ts";
import { firstSizing } from "../../engine/sizing.ts";
import { isSourceSlice, sourceFor } from "../../engine/sources/index.ts";
import { putOff } from "../large-row/index.ts";

/** The usual job: some of the policy's rows, as one of the sources finds them. */
export const rows: JobKind = {
  takes: isSourceSlice,
  async do(job, slice) {
    const { engine, run, policy, tally } = job;
    // A timeout in an earlier run says nothing about this one.
    const learnt = engine.memory.sizings.get(policy.name);
    tally.sizing = learnt?.runId === run.id ? learnt.sizing : firstSizing(await job.readRule());
    await takeSlice({ ...job, whenTooLarge: putOff }, sourceFor(slice), slice).finally(() =>
      engine.memory.sizings.set(policy.name, { runId: run.id, sizing: tally.sizing }),
    );
  },
};
