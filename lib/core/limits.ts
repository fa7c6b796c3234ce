import { setTimeout as sleep } from "node:timers/promises";

/** When to stop between batches. */
export interface Limits {
  /** Epoch milliseconds. No batch starts after it. */
  deadline?: number;
  signal?: AbortSignal;
}

export const mustStop = ({ deadline = Infinity, signal }: Limits, graceMs = 0, now = Date.now()): boolean =>
  signal?.aborted === true || now >= deadline + graceMs;

/** Sleeps, but not past the limits. */
export async function wait(ms: number, { deadline = Infinity, signal }: Limits): Promise<void> {
  await sleep(Math.max(0, Math.min(ms, deadline - Date.now())), undefined, { signal }).catch(
    (error: unknown) => {
      if (!signal?.aborted) throw error;
    },
  );
}
