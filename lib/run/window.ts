import { refused } from "../core/errors.ts";
import type { Limits } from "../core/limits.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";
import { scheduleOf } from "../policy/values/schedule.ts";
import { closingOf, describeWindow } from "../policy/values/window.ts";
import type { Scope } from "../rule/groups.ts";
import { isScoped } from "../rule/scope.ts";
import type { RunDetails } from "../state/types.ts";

/** Somebody is waiting for a scoped run or an erasure, so neither waits for the window. */
export const heedsWindow = (scope: Scope, policy: Policy): boolean => !isScoped(scope) && !policy.onRequest;

/** `limits`, and the end of the time that the window and the run's own terms allow the policy. */
export function withClosing<Given extends Limits>(
  limits: Given,
  file: PolicyFile,
  scope: Scope,
  name: string,
  { ignoresWindow, until }: RunDetails,
): Given {
  const policy = file.policies.find((each) => each.name === name);
  const isBound = policy && policy.enabled !== false && heedsWindow(scope, policy) && !ignoresWindow;
  const closesAt = Math.min(
    limits.closesAt ?? Infinity,
    until ?? Infinity,
    isBound ? closingOf(scheduleOf(file, policy), Date.now()) : Infinity,
  );
  return closesAt < Infinity
    ? { ...limits, closesAt, deadline: Math.min(limits.deadline ?? Infinity, closesAt) }
    : limits;
}

/** Says so, if the window is closed now. */
export function closedWindow(file: PolicyFile, policy?: Policy): string | undefined {
  const [schedule, now] = [scheduleOf(file, policy), Date.now()];
  if (!schedule.window || closingOf(schedule, now) > now) return undefined;
  return `the window, ${describeWindow(schedule.window, schedule.timezone)}, is closed`;
}

/** An approval that can do nothing would be spent, and the next run would be held afresh. */
export function requireOpenWindow(file: PolicyFile, scope: Scope, policy: Policy): void {
  const closed = heedsWindow(scope, policy) && closedWindow(file, policy);
  if (closed)
    throw refused(
      `Nothing was approved, because ${closed}. Approve while it is open, or with --ignore-window.`,
    );
}
