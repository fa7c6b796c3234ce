import type { RetentionError } from "./errors.ts";
import { asFailure } from "./errors.ts";
import type { Limits } from "./limits.ts";
import { mustStop, wait } from "./limits.ts";

/** Each try waits 50 ms for a lock. These are the rests between the tries, in which the application's queue clears. */
export const LOCK_RESTS_MS = [100, 200, 400, 800, 1_600, 1_600];

/** Tries again after each of the rests, for as long as the failure `mayPass` and the limits allow. */
export async function retrying<T>(
  attempt: () => Promise<T>,
  mayPass: (failure: RetentionError) => boolean,
  [restMs, ...later]: number[] = LOCK_RESTS_MS,
  limits: Limits = {},
): Promise<T> {
  try {
    return await attempt();
  } catch (error) {
    if (restMs === undefined || !mayPass(asFailure(error))) throw error;
    await wait(restMs, limits);
    if (mustStop(limits)) throw error;
    return retrying(attempt, mayPass, later, limits);
  }
}

export const isPassing = ({ kind }: RetentionError): boolean => kind === "transient" || kind === "throttled";
