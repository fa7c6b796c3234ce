import { setTimeout as sleep } from "node:timers/promises";

/** When to stop between batches. */
export interface Limits {
  /** Epoch milliseconds. No batch starts after it. */
  deadline?: number;
  signal?: AbortSignal;
  /** When the window closes, or a queued run's time is up. What is left then is for the next run. */
  closesAt?: number;
  /** This process does every job, one policy at a time. Otherwise all policies share a queue. */
  isLocal?: boolean;
}

export const isClosed = ({ closesAt = Infinity }: Limits, now = Date.now()): boolean => now >= closesAt;

export const mustStop = ({ deadline = Infinity, signal }: Limits, graceMs = 0, now = Date.now()): boolean =>
  signal?.aborted === true || now >= deadline + graceMs;

/** Sleeps, but not past the limits. */
export async function wait(ms: number, { deadline = Infinity, signal }: Limits): Promise<void> {
  // A timer can fire a millisecond early, and a wait that is cut short must not end before the deadline.
  await sleep(Math.max(0, Math.min(ms, deadline + 1 - Date.now())), undefined, { signal }).catch(
    (error: unknown) => {
      if (!signal?.aborted) throw error;
    },
  );
}
