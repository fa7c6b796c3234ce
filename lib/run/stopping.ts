import { asFailure } from "../core/errors.ts";
import { type Limits, mustStop, wait } from "../core/limits.ts";
import type { Engine } from "../engine/engine.ts";
import { type Database, LOCK_TIMEOUT_MS, withOptions } from "../postgres/client/database.ts";
import { isCancellation } from "../postgres/client/errors.ts";
import { GRACE_MS, SERVER_SILENT } from "../postgres/client/watch.ts";
import { isPaused } from "../state/pauses.ts";

/** An engine that no lock, slow statement or silent server keeps long past the limits. */
export function withinLimits(engine: Engine, limits: Limits): Engine {
  const { deadline = Infinity } = limits;
  let silence: unknown;
  const transaction: Database["transaction"] = async (work, options) => {
    if (silence) throw silence;
    const lockTimeoutMs = Math.round(Math.min(Math.max(deadline - Date.now(), 500), LOCK_TIMEOUT_MS));
    try {
      return await engine.database.transaction(work, {
        lockTimeoutMs,
        isHurried: () => mustStop(limits),
        ...options,
      });
    } catch (error) {
      if (asFailure(error).code === SERVER_SILENT && mustStop(limits)) silence = error;
      throw error;
    }
  };
  return { ...engine, database: { transaction } };
}

const LOOK_MS = 100;
const LOOKS_PER_PAUSE_CHECK = 10;

/**
 * Lends `count` a database that cancels its statements at a signal, a pause or the deadline. The deadline has
 * a little grace, so that a run that is always short of time still gets on.
 */
export async function whileAllowed<T>(
  { database }: Engine,
  policy: string,
  limits: Limits,
  count: (database: Database) => Promise<T>,
): Promise<T | "paused" | "stopped"> {
  const [cancel, ended] = [new AbortController(), new AbortController()];
  const stopping = setInterval(() => mustStop(limits, GRACE_MS) && cancel.abort("stopped"), LOOK_MS);
  async function watchForPause(): Promise<void> {
    await wait(LOOK_MS * LOOKS_PER_PAUSE_CHECK, { signal: ended.signal });
    if (ended.signal.aborted) return;
    if (await database.transaction((tx) => isPaused(tx, policy))) cancel.abort("paused");
    else await watchForPause();
  }
  const watching = watchForPause().catch((error: unknown) => cancel.abort(error));
  try {
    return await count(withOptions(database, { cancel: cancel.signal }));
  } catch (error) {
    if (!isCancellation(error)) throw error;
    const reason: unknown = mustStop(limits) ? "stopped" : (cancel.signal.reason ?? error);
    if (reason === "paused" || reason === "stopped") return reason;
    throw reason;
  } finally {
    clearInterval(stopping);
    ended.abort();
    await watching;
  }
}
