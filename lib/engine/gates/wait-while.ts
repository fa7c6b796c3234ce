import type { Gate } from "./gate.ts";

/** The job goes back to its queue, so that no consumer is paid to sleep. A pause that is due comes first. */
export const waitWhile: Gate = ({ pace, isAfterBatch }) =>
  pace.mustWait && !(isAfterBatch && pace.pauseMs > 0) ? { stop: "waiting" } : undefined;
