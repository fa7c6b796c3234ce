import type { PlanDetail } from "../../core/results.ts";
import type { AsOf } from "../../engine/survey.ts";
import type { PolicyFile } from "../../policy/types.ts";
import { scheduleOf } from "../../policy/values/schedule.ts";
import { closingOf } from "../../policy/values/window.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import type { Rule } from "../../rule/rule.ts";
import { changedTables } from "../../rule/rule.ts";
import { isScoped } from "../../rule/scope.ts";
import type { SettledPace } from "../../rule/settle.ts";
import { heedsWindow } from "../../run/window.ts";

/** When a run may work, and what follows it. */
export function conditionsOf(
  file: PolicyFile,
  rule: Rule,
  asOf: AsOf,
  { mustWait }: SettledPace,
): Pick<PlanDetail, "window" | "waitWhile" | "vacuum"> {
  const schedule = scheduleOf(file, rule.policy);
  const { window, timezone } = schedule;
  const { policy } = rule;
  const now = Date.parse(asOf.now);
  return {
    window:
      window && heedsWindow(asOf, policy)
        ? { ...window, timezone, open: closingOf(schedule, now) > now }
        : undefined,
    waitWhile: policy.pace.waitWhile && { query: policy.pace.waitWhile.query, waiting: mustWait === true },
    vacuum: policy.vacuum && !isScoped(asOf) ? changedTables(rule).map(displayName) : undefined,
  };
}
