import { RetentionError } from "../../core/errors.ts";

/* A server that has gone silent enforces no timeout, so each transaction times its own waits for an answer. */

export interface Watch {
  /** Aborts when the transaction's statements should be cancelled. */
  signal: AbortSignal;
  /** Rejects when not even the cancellation has been answered. */
  silence: Promise<never>;
  during<T>(answer: PromiseLike<T>): Promise<T>;
  end(): void;
}

export const SERVER_SILENT = "ServerSilent";

/** What a server that is alive needs, to answer in a hurry or to answer a cancellation. */
export const GRACE_MS = 2_000;
/** Beyond the server's own `statement_timeout`. It also covers connecting. */
const MARGIN_MS = 15_000;
const TICK_MS = 100;

export function watchServer(
  timeoutMs: number,
  cancel?: AbortSignal,
  isHurried = (): boolean => false,
): Watch {
  const controller = new AbortController();
  let waitedMs: number | undefined;
  let [hurriedMs, cancelledMs] = [0, 0];
  let timer: NodeJS.Timeout;

  // Ticks are counted, and no clock is read, so that time for which this process stood still is not the server's.
  const silence = new Promise<never>((_, reject) => {
    timer = setInterval(() => {
      if (cancel?.aborted) controller.abort();
      if (waitedMs === undefined) return;
      waitedMs += TICK_MS;
      if (isHurried()) hurriedMs += TICK_MS;
      if (controller.signal.aborted) cancelledMs += TICK_MS;
      if (hurriedMs > GRACE_MS || waitedMs > timeoutMs + MARGIN_MS) controller.abort();
      if (cancelledMs > GRACE_MS) {
        reject(new RetentionError("throttled", "The database has stopped answering.", SERVER_SILENT));
      }
    }, TICK_MS);
  });
  if (cancel?.aborted) controller.abort();

  function setWaiting(isWaiting: boolean): void {
    [waitedMs, hurriedMs, cancelledMs] = [isWaiting ? 0 : undefined, 0, 0];
  }
  async function during<T>(answer: PromiseLike<T>): Promise<T> {
    setWaiting(true);
    try {
      return await answer;
    } finally {
      setWaiting(false);
    }
  }
  return {
    signal: controller.signal,
    silence,
    during,
    end: () => clearInterval(timer),
  };
}
