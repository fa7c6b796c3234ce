import type { FailureKind } from "../../core/errors.ts";
import type { Queue } from "../message.ts";

/** The first delivery and three retries. */
export const MAX_ATTEMPTS = 4;

const FIRST_DELAY_SECONDS = { transient: 2, throttled: 60 };
const JITTER = 0.25;

/**
 * Seconds for which a job stays out of sight after its `attempt`th failure. Where no retry can help, the
 * wait is a second, so that the queue itself soon moves the job to the DLQ, from where it can be redriven.
 */
export function retryDelay(kind: FailureKind, attempt: number, random: () => number = Math.random): number {
  if (kind === "permanent" || kind === "refused" || attempt >= MAX_ATTEMPTS) return 1;
  return Math.round(FIRST_DELAY_SECONDS[kind] * 2 ** (attempt - 1) * (1 + JITTER * random()));
}

/** SQS's limit. */
const LONGEST_DELAY_SECONDS = 900;

/** The same queue, whose messages wait out what is left of a `pace.pause` that the deadline has cut short. */
export const delayedUntil = (queue: Queue, restsUntil: number): Queue => ({
  send(messages, delaySeconds = 0) {
    const restSeconds = Math.min(Math.ceil((restsUntil - Date.now()) / 1000), LONGEST_DELAY_SECONDS);
    return queue.send(messages, Math.max(delaySeconds, restSeconds));
  },
});
