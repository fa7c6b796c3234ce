import type { Schedule, Window } from "../types.ts";
import { badValue } from "./quantity.ts";

/** Gives `HH:MM`, which sorts as the clock runs. */
export function parseTimeOfDay(text: string): string {
  const [, hour, minute] = /^(\d\d?):([0-5]\d)(?::00)?$/.exec(text.replace(/^24:00/, "00:00")) ?? [];
  if (!hour || Number(hour) > 23)
    throw badValue(text, 'is not a time on the 24-hour clock, such as "01:30".');
  return `${hour.padStart(2, "0")}:${minute}`;
}

export const isWithin = ({ from, to }: Window, time: string): boolean =>
  from < to ? from <= time && time < to : from <= time || time < to;

export const describeWindow = ({ from, to }: Window, timezone: string): string =>
  `${from} to ${to} ${timezone}`;

const MINUTE_MS = 60_000;

/** The first moment from `now` at which the window is closed, in epoch milliseconds. With no window, never. */
export function closingOf({ window, timezone }: Schedule, now: number): number {
  if (!window) return Infinity;
  const clock = new Intl.DateTimeFormat("en-GB", {
    timeZone: timezone,
    timeStyle: "short",
    hourCycle: "h23",
  });
  // Reading the wall clock minute by minute needs no rule for the nights on which it changes.
  let moment = now - (now % MINUTE_MS);
  while (isWithin(window, clock.format(moment))) moment += MINUTE_MS;
  return Math.max(moment, now);
}
