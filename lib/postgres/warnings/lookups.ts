import { RetentionError } from "../../policy/errors.ts";
import { isLookup, readCount, readDuration, readPause, readShare, readSwitch } from "../../policy/setting.ts";
import type { Path, Policy, Setting } from "../../policy/types.ts";
import type { Database } from "../database.ts";
import { askOnce, type Reader, settle } from "../lookups.ts";
import type { Warning } from "./warning.ts";

/** Tries each lookup that belongs to no group. One that fails today fails today's run. */
export async function unreadableLookups(database: Database, policy: Policy): Promise<Warning[]> {
  const { enabled, expire, keep, actions, guard, pace, groupBy } = policy;
  const warnings: Warning[] = [];
  async function attempt<T>(path: Path, setting: Setting<T> | undefined, read: Reader<T>): Promise<void> {
    if (!isLookup(setting)) return;
    try {
      settle(path.join("."), setting, read, await askOnce(database, [setting.query]));
    } catch (error) {
      if (!(error instanceof RetentionError) || error.kind !== "permanent") throw error;
      warnings.push({ path, message: `a run would fail today. ${error.message}` });
    }
  }

  if (groupBy.length === 0) {
    await attempt(["enabled"], enabled, readSwitch);
    await attempt(["expire", "after"], expire.after, readDuration);
    await attempt(["expire", "beyondNewest"], expire.beyondNewest, readCount);
    for (const [index, each] of keep.entries()) {
      if (each.kind === "newest") await attempt(["keep", index, "newest"], each.count, readCount);
    }
    for (const [index, action] of actions.entries())
      await attempt(["actions", index, "if"], action.if, readSwitch);
  }
  if (guard) {
    await attempt(["guard", "maxShare"], guard.maxShare, readShare);
    await attempt(["guard", "maxRows"], guard.maxRows, readCount);
  }
  await attempt(["pace", "batchSize"], pace.batchSize, readCount);
  await attempt(["pace", "rowsPerRun"], pace.rowsPerRun, readCount);
  await attempt(["pace", "pause"], pace.pause, readPause);
  await attempt(["pace", "replicaLag"], pace.replicaLag, readDuration);
  return warnings;
}
