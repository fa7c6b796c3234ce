import type { Queue } from "../engine.ts";

/** SQS's limit. */
const LONGEST_DELAY_SECONDS = 900;

/** The same queue, whose messages wait out what is left of a `pace.pause` that the deadline has cut short. */
export const delayedUntil = (queue: Queue, restsUntil: number): Queue => ({
  send(messages, delaySeconds = 0) {
    const restSeconds = Math.min(Math.ceil((restsUntil - Date.now()) / 1000), LONGEST_DELAY_SECONDS);
    return queue.send(messages, Math.max(delaySeconds, restSeconds));
  },
});
