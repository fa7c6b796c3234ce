import { badValue } from "./quantity.ts";
import { didYouMean, quote } from "./suggest.ts";
import type { Schedule } from "./types.ts";

export const DEFAULT_SCHEDULE: Schedule = { cron: "0 3 * * *", timezone: "UTC" };

/** The values at which each field fires, in ascending order. Sunday is 0. */
export interface Cron {
  minutes: number[];
  hours: number[];
  daysOfMonth: number[];
  months: number[];
  daysOfWeek: number[];
}

interface Field {
  name: string;
  first: number;
  last: number;
  words?: string[];
}

const MINUTE: Field = { name: "minute", first: 0, last: 59 };
const HOUR: Field = { name: "hour", first: 0, last: 23 };
const DAY_OF_MONTH: Field = { name: "day of the month", first: 1, last: 31 };
const MONTH: Field = {
  name: "month",
  first: 1,
  last: 12,
  words: ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
};
const DAY_OF_WEEK: Field = {
  name: "day of the week",
  first: 0,
  last: 7,
  words: ["sun", "mon", "tue", "wed", "thu", "fri", "sat", "sun"],
};

const LONGEST_MONTHS = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

export function parseCron(text: string): Cron {
  const fields = text.trim().toLowerCase().split(/\s+/);
  if (fields.length !== 5) {
    throw badValue(text, "must have five fields: minute, hour, day of the month, month and day of the week.");
  }
  const [minute = "", hour = "", dayOfMonth = "", month = "", dayOfWeek = ""] = fields;
  const values = (list: string, field: Field) => list.split(",").flatMap((item) => expand(item, field, text));
  const cron = {
    minutes: ascending(values(minute, MINUTE)),
    hours: ascending(values(hour, HOUR)),
    daysOfMonth: ascending(values(dayOfMonth, DAY_OF_MONTH)),
    months: ascending(values(month, MONTH)),
    daysOfWeek: ascending(values(dayOfWeek, DAY_OF_WEEK).map((day) => day % 7)),
  };
  if (dayOfMonth !== "*" && dayOfWeek !== "*") {
    throw badValue(text, "restricts both day fields, which schedulers read differently. Make one of them *.");
  }
  if (cron.months.every((number) => Math.min(...cron.daysOfMonth) > (LONGEST_MONTHS[number - 1] ?? 0))) {
    throw badValue(text, "names a date that never comes.");
  }
  return cron;
}

const ascending = (values: number[]): number[] => [...new Set(values)].sort((a, b) => a - b);

function expand(item: string, { name, first, last, words = [] }: Field, cron: string): number[] {
  const [, star, start, end, step] = /^(?:(\*)|(\w+)(?:-(\w+))?)(?:\/(\d+))?$/.exec(item) ?? [];
  // Searching onward from the start of a range makes the Sunday of `sat-sun` a 7.
  const numberOf = (word = "", from = first) =>
    /^\d+$/.test(word) ? Number(word) : words.indexOf(word, from - first) + first;
  const from = star ? first : numberOf(start);
  const to = end ? numberOf(end, from) : star || step ? last : from;
  const stride = Number(step ?? 1);
  if (from < first || to > last || from > to || stride < 1 || stride > last) {
    throw badValue(cron, `has ${quote(item)} for the ${name}, which goes from ${first} to ${last}.`);
  }
  return Array.from({ length: Math.floor((to - from) / stride) + 1 }, (_, index) => from + index * stride);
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
