import { setTimeout as sleep } from "node:timers/promises";

/** Waits for `condition` to give something truthy, and returns that. */
export async function until(condition, timeoutMs = 30_000) {
  for (const end = Date.now() + timeoutMs; Date.now() < end; await sleep(10)) {
    const result = await condition();
    if (result) return result;
  }
  throw new Error(`Gave up waiting for ${condition}`);
}
