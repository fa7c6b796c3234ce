import type { Location, Problem } from "../core/errors.ts";
import type { PolicyFile, Schedule, Warning } from "../policy/types.ts";
import { parseCron, scheduleOf } from "../policy/values/schedule.ts";
import { describeWindow, isWithin } from "../policy/values/window.ts";
import { displayName } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { heapsOf } from "../postgres/vacuum.ts";
import type { Rule } from "../rule/rule.ts";
import { changedTables } from "../rule/rule.ts";

export const startsOutsideWindow = (file: PolicyFile): Problem[] => [
  ...(file.policies.some(({ schedule }) => !schedule) || file.policies.length === 0
    ? outsideWindow(file.schedule, file.locate(["schedule", "window"]))
    : []),
  ...file.policies.flatMap((policy) =>
    policy.schedule
      ? outsideWindow(scheduleOf(file, policy), {
          ...file.locate(["policies", policy.name, "schedule"]),
          policy: policy.name,
        })
      : [],
  ),
];

function outsideWindow(
  { cron, timezone, window }: Schedule,
  place: Location & { policy?: string },
): Problem[] {
  if (!window) return [];
  const { hours, minutes } = parseCron(cron);
  const twoDigits = (value: number): string => String(value).padStart(2, "0");
  const starts = hours.flatMap((hour) => minutes.map((minute) => `${twoDigits(hour)}:${twoDigits(minute)}`));
  const outside = starts.find((time) => !isWithin(window, time));
  if (!outside) return [];
  const message =
    `the schedule "${cron}" starts a run at ${outside}, outside the window of ${describeWindow(window, timezone)}. ` +
    "That run does nothing, and reports that it is behind.";
  return [{ ...place, severity: "warning", message }];
}

export async function forbiddenVacuums(tx: Transaction, rule: Rule): Promise<Warning[]> {
  const warnings: Warning[] = [];
  for (const table of rule.policy.vacuum ? changedTables(rule) : []) {
    if ((await heapsOf(tx, table)).every(({ mayVacuum }) => mayVacuum)) continue;
    const advice = "Connect as its owner or, from PostgreSQL 17, grant MAINTAIN on it";
    warnings.push({
      path: ["vacuum"],
      message: `this role may not vacuum "${displayName(table)}", so it is left to autovacuum. ${advice}.`,
      alike: {
        subject: displayName(table),
        summary: "tables are left to autovacuum, since this role may not vacuum them",
      },
    });
  }
  return warnings;
}
