import type { Context } from "aws-lambda";
import { mustStop } from "../core/limits.ts";
import { type Database, STATEMENT_TIMEOUT_MS } from "../postgres/client/database.ts";
import { GRACE_MS } from "../postgres/client/watch.ts";

/** Time to finish the batch or the count under way, record it and queue what is left. */
export const TO_WIND_UP_MS = 45_000;
/** Time for a function that has nothing to record to say why it failed. */
export const TO_ANSWER_MS = 10_000;

export const deadlineOf = (context: Context, marginMs: number): number =>
  Date.now() + context.getRemainingTimeInMillis() - marginMs;

/**
 * The same database, on which a statement ends soon after `deadline`. The server's own timeout sees to that as well as
 * our cancellation, which RDS Proxy does not pass on.
 */
export const endingAt = (deadline: number, database: Database): Database => ({
  transaction(work, { statementTimeoutMs = STATEMENT_TIMEOUT_MS, ...options } = {}) {
    const leftMs = Math.max(0, deadline - Date.now()) + GRACE_MS;
    return database.transaction(work, {
      isHurried: () => mustStop({ deadline }),
      ...options,
      statementTimeoutMs: Math.min(statementTimeoutMs, leftMs),
    });
  },
});
