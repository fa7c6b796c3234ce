import { createHash } from "node:crypto";
import { groupBy } from "../core/lists.ts";
import type { PolicyFile, Schedule } from "../policy/types.ts";
import { scheduleOf } from "../policy/values/schedule.ts";

/** The policies that start at the same times. A stack has one schedule for each such rate. */
export interface Rate {
  /** Empty for the file's own schedule, whose resources keep their ids. */
  id: string;
  schedule: Schedule;
  policies: string[];
}

const idOf = ({ cron, timezone }: Schedule): string =>
  createHash("sha256").update(`${cron} ${timezone}`).digest("hex").slice(0, 8);

export function ratesOf(file: PolicyFile): Rate[] {
  const alike = groupBy(file.policies, (policy) => idOf(scheduleOf(file, policy)));
  const rates = [...alike].map(([id, policies]) => ({
    id: id === idOf(file.schedule) || alike.size === 1 ? "" : id,
    schedule: scheduleOf(file, policies[0]),
    policies: policies.map(({ name }) => name),
  }));
  return rates.length > 0 ? rates : [{ id: "", schedule: file.schedule, policies: [] }];
}

/** The `policy` dimension under which one of several rates counts its runs. No policy's name has a space. */
export const dimensionOf = (id: string): string => `schedule ${id || "default"}`;
