import { Cron as Croner, CronPattern } from "croner";
import { didYouMean, inWords, quote } from "../../core/words.ts";
import type { Policy, PolicyFile, Schedule } from "../types.ts";
import { badValue } from "./quantity.ts";

export const DEFAULT_SCHEDULE: Schedule = { cron: "0 3 * * *", timezone: "UTC" };

/** The values at which each field fires, in ascending order. Sunday is 0. */
export interface Cron {
  minutes: number[];
  hours: number[];
  daysOfMonth: number[];
  months: number[];
  daysOfWeek: number[];
}

const FIELDS: Record<string, string> = {
  minute: "minute, which goes from 0 to 59",
  hour: "hour, which goes from 0 to 23",
  day: "day of the month, which goes from 1 to 31",
  month: "month, which goes from 1 to 12",
  dayOfWeek: "day of the week, which goes from 0 to 7",
};

const LONGEST_MONTHS = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

const NICKNAMES: Record<string, string> = {
  "@hourly": "0 * * * *",
  "@daily": "0 0 * * *",
  "@midnight": "0 0 * * *",
  "@weekly": "0 0 * * 0",
  "@monthly": "0 0 1 * *",
  "@yearly": "0 0 1 1 *",
  "@annually": "0 0 1 1 *",
};

export function parseCron(text: string): Cron {
  const written = text.trim().toLowerCase();
  const pattern = written.startsWith("@") ? NICKNAMES[written] : written;
  if (pattern === undefined)
    throw badValue(text, `must be five fields, or ${inWords(Object.keys(NICKNAMES), "or")}.`);
  const fields = pattern.split(/\s+/);
  if (fields.length !== 5) {
    throw badValue(text, "must have five fields: minute, hour, day of the month, month and day of the week.");
  }
  const [, , dayOfMonth, , dayOfWeek] = fields;
  const { minute, hour, day, month, dayOfWeek: weekday } = patternOf(fields, text);
  const cron = {
    minutes: valuesOf(minute, 0),
    hours: valuesOf(hour, 0),
    daysOfMonth: valuesOf(day, 1),
    months: valuesOf(month, 1),
    daysOfWeek: valuesOf(weekday, 0),
  };
  if (dayOfMonth !== "*" && dayOfWeek !== "*") {
    throw badValue(text, "restricts both day fields, which schedulers read differently. Make one of them *.");
  }
  if (cron.months.every((number) => Math.min(...cron.daysOfMonth) > (LONGEST_MONTHS[number - 1] ?? 0))) {
    throw badValue(text, "names a date that never comes.");
  }
  return cron;
}

const valuesOf = (flags: number[], first: number): number[] =>
  flags.flatMap((isSet, index) => (isSet ? [first + index] : []));

/** The deployed schedule is made from lists of values, which cannot say croner's `L`, `W`, `#`, `+` or `?`. */
const EXTENSION = /[#+?]|(?<!ju)l|w(?!ed)/;

function patternOf(fields: string[], text: string): CronPattern {
  const refusal = (index: number) =>
    badValue(text, `has ${quote(fields[index] ?? "")} for the ${Object.values(FIELDS)[index]}.`);
  const extended = fields.findIndex((field) => EXTENSION.test(field));
  if (extended >= 0) throw refusal(extended);
  // croner would leave Sunday out of `fri/2`, and read `0-sun` as the whole week.
  const weekdays = fields[4]?.replace(/(?<=^|,)(\w+)\//g, "$1-7/").replace(/0-sun/g, "0-0") ?? "";
  try {
    return new CronPattern(fields.with(4, weekdays).join(" "), undefined, { sloppyRanges: true });
  } catch (error) {
    throw refusal(Object.keys(FIELDS).indexOf((error as { field: string }).field));
  }
}

/** Takes IANA names only: `IST` is three zones, and PostgreSQL reads `+07:00` as west of Greenwich. */
export function parseTimezone(text: string): string {
  if (/^(utc|gmt)$/i.test(text)) return "UTC";
  const names = Intl.supportedValuesOf("timeZone");
  const listed = names.find((name) => name.toLowerCase() === text.toLowerCase());
  if (listed) return listed;
  if (text.includes("/") && isAlias(text)) return text;
  const suggestion = didYouMean(text, names);
  throw badValue(text, `is not a time zone name such as Europe/Paris or UTC.${suggestion}`);
}

/** The list lacks aliases, and some current names such as Asia/Kolkata. This knows them, but is slow to load. */
function isAlias(timeZone: string): boolean {
  try {
    new Intl.DateTimeFormat("en", { timeZone });
    return true;
  } catch (error) {
    if ((error as Error).name === "RangeError") return false;
    throw error;
  }
}

export const scheduleOf = (file: Pick<PolicyFile, "schedule">, policy?: Policy): Schedule => ({
  ...file.schedule,
  ...policy?.schedule,
});

/** The first time after `after` at which it fires. Both are ISO 8601. */
export function nextDue({ cron, timezone }: Schedule, after: string): string | undefined {
  // Spelt out as lists, so that no dialect of ranges and steps matters.
  const { minutes, hours, daysOfMonth, months, daysOfWeek } = parseCron(cron);
  const pattern = [minutes, hours, daysOfMonth, months, daysOfWeek].join(" ");
  return new Croner(pattern, { timezone, domAndDow: true }).nextRun(new Date(after))?.toISOString();
}
