import { parseCron } from "../policy/values/schedule.ts";

/** EventBridge has a sixth field for the year, wants `?` in one day field, and counts Sunday as 1. */
export function toSchedulerCron(text: string): string {
  const { minutes, hours, daysOfMonth, months, daysOfWeek } = parseCron(text);
  const weekdays = field(
    daysOfWeek.map((day) => day + 1),
    7,
  );
  const [dayOfMonth, dayOfWeek] = weekdays === "*" ? [field(daysOfMonth, 31), "?"] : ["?", weekdays];
  return `cron(${field(minutes, 60)} ${field(hours, 24)} ${dayOfMonth} ${field(months, 12)} ${dayOfWeek} *)`;
}

/** In ranges, because the whole expression may be only 256 characters long. */
function field(values: number[], possible: number): string {
  if (values.length === possible) return "*";
  const firsts = values.filter((value) => !values.includes(value - 1));
  const lasts = values.filter((value) => !values.includes(value + 1));
  return firsts
    .map((first, index) => (first === lasts[index] ? first : `${first}-${lasts[index]}`))
    .join(",");
}

/** Enough to see two leap days. */
const DAYS_EXAMINED = 8 * 366;

/** The longest time from one run to the next, in whole hours and without changes of the clocks. */
export function longestGapHours(text: string): number {
  const { hours, daysOfMonth, months, daysOfWeek } = parseCron(text);
  let longest = 0;
  let previous: number | undefined;
  for (let day = 0; day < DAYS_EXAMINED; day++) {
    const date = new Date(Date.UTC(2028, 0, 1 + day));
    const due =
      months.includes(date.getUTCMonth() + 1) &&
      daysOfMonth.includes(date.getUTCDate()) &&
      daysOfWeek.includes(date.getUTCDay());
    for (const hour of due ? hours : []) {
      const time = 24 * day + hour;
      longest = Math.max(longest, time - (previous ?? time));
      previous = time;
    }
  }
  return longest;
}
