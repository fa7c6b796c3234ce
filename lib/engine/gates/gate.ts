import type { Limits } from "../../core/limits.ts";
import type { SettledPace } from "../../rule/settle.ts";
import type { Signals } from "../../state/signals.ts";
import type { JobStatus } from "../../state/types.ts";

/** All that is known before a batch. */
export interface Facts extends Signals {
  pace: SettledPace;
  limits: Limits;
  /** Epoch milliseconds. */
  now: number;
  /** The last batch changed rows, and no wait has come since. */
  isAfterBatch: boolean;
  /** The deadline waits a little for this batch, so that a run whose counting used up its time still gets on. */
  isOwedBatch: boolean;
}

/** A gate with nothing to say lets the batch go. */
export type Gate = (facts: Facts) => { stop: JobStatus } | { waitMs: number } | undefined;
