import { RetentionError } from "../core/errors.ts";
import { lookupsOf } from "../policy/lookups.ts";
import type { Policy, Warning } from "../policy/types.ts";
import { reader } from "../policy/values/setting.ts";
import type { Database } from "../postgres/client/database.ts";
import { askOnce, settle } from "../rule/lookups.ts";

/** Tries each lookup that belongs to no group. One that fails today fails today's run. */
export async function unreadableLookups(database: Database, policy: Policy): Promise<Warning[]> {
  const warnings: Warning[] = [];
  for (const { path, lookup, measure, perGroup } of lookupsOf(policy)) {
    if (perGroup && policy.groupBy.length > 0) continue;
    try {
      settle(path.join("."), lookup, reader(measure), await askOnce(database, [lookup.query]));
    } catch (error) {
      if (!(error instanceof RetentionError) || error.kind !== "permanent") throw error;
      warnings.push({ path, message: `a run would fail today. ${error.message}` });
    }
  }
  return warnings;
}
