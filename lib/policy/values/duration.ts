import { didYouMean, quote } from "../../core/words.ts";
import type { Duration, EpochUnit, Unit } from "../types.ts";
import { badValue, isDecimal, refuseThousandsSeparator } from "./quantity.ts";

const DAY = 86_400;

const SIZES: Record<Unit, Partial<Duration> & { spelling: RegExp }> = {
  milliseconds: { seconds: 0.001, spelling: /^(ms|msecs?|millis|milliseconds?)$/ },
  seconds: { seconds: 1, spelling: /^(s|secs?|seconds?)$/ },
  minutes: { seconds: 60, spelling: /^(mins?|minutes?)$/ },
  hours: { seconds: 3600, spelling: /^(h|hrs?|hours?)$/ },
  days: { days: 1, spelling: /^(d|days?)$/ },
  weeks: { days: 7, spelling: /^(w|wks?|weeks?)$/ },
  months: { months: 1, spelling: /^(mos?|mons?|months?)$/ },
  years: { months: 12, spelling: /^(y|yrs?|years?)$/ },
};

export const UNITS = Object.keys(SIZES) as Unit[];

export function unitNamed(word: string): Unit | undefined {
  return UNITS.find((unit) => SIZES[unit].spelling.test(word.toLowerCase()));
}

type Term = [amount: number, unit: Unit];

/** Reads `30 days`, `1 year 6 months`, `30d`, `1h30m` or `P30D`, and a bare number of `unit`. Refuses zero. */
export function parseDuration(text: string, unit?: Unit): Duration {
  const duration = parsePause(text, unit);
  if (toMilliseconds(duration) === 0) throw badValue(text, "must be longer than zero.");
  return duration;
}

/** The time that a run may take, in milliseconds. Nobody means months here, so `30m` is minutes. */
export const parseTimeLimit = (text: string): number =>
  toMilliseconds(parseDuration(text.replace(/^(\s*[\d.]+\s*)m\s*$/, "$1min")));

/** As `parseDuration`, but zero is allowed, and needs no unit. */
export function parsePause(text: string, unit?: Unit): Duration {
  const terms = termsOf(text.trim(), unit);
  if (terms.some(([amount]) => amount < 0)) throw badValue(text, "must not be negative.");
  return sum(terms);
}

function termsOf(text: string, unit: Unit | undefined): Term[] {
  if (!isDecimal(text)) return isoTerms(text) ?? wordTerms(text);
  if (unit) return [[Number(text), unit]];
  if (Number(text) <= 0) return [[Number(text), "seconds"]];
  throw badValue(text, `has no unit, as in ${quote(`${text} days`)}.`);
}

const AMOUNT = String.raw`(-?(?:\d+(?:\.\d+)?|\.\d+))`;
const isoParts = (letters: string) => [...letters].map((letter) => `(?:${AMOUNT}${letter})?`).join("");
const ISO = new RegExp(`^P(?!$)${isoParts("YMWD")}(?:T(?!$)${isoParts("HMS")})?$`, "i");
const ISO_UNITS: Unit[] = ["years", "months", "weeks", "days", "hours", "minutes", "seconds"];

function isoTerms(text: string): Term[] | undefined {
  const match = ISO.exec(text);
  return match ? ISO_UNITS.map((unit, index) => [Number(match[index + 1] ?? 0), unit]) : undefined;
}

const WORD_TERM = new RegExp(String.raw`\+?${AMOUNT}\s*([a-z]+),?\s*(?:and\s+)?`, "giy");

function wordTerms(text: string): Term[] {
  refuseThousandsSeparator(text);
  const matches = [...text.matchAll(WORD_TERM)];
  if (text === "" || matches.map(([whole]) => whole).join("") !== text) {
    throw badValue(text, 'is not a duration such as "90 minutes", "30 days" or "P30D".');
  }
  const units = matches.map(([, , word = ""]) => unitNamed(word));
  return matches.map(([, amount, word = ""], index) => {
    const unit = units[index];
    if (unit) return [Number(amount), unit];
    if (word.toLowerCase() === "m") {
      // Go writes `1h30m` and `5m0s`, where the neighbour leaves no room for months.
      if (units[index - 1] === "hours" || (index === 0 && units[1] === "seconds"))
        return [Number(amount), "minutes"];
      const spelt = (its: Unit): string =>
        quote(matches.map(([, each], at) => `${each} ${units[at] ?? its}`).join(" "));
      throw badValue(text, `is ambiguous. Write ${spelt("minutes")} or ${spelt("months")}.`);
    }
    throw badValue(text, `has an unknown unit.${didYouMean(word, UNITS)}`);
  });
}

/** Fractions spill downward as they do in PostgreSQL: half a month is 15 days. */
function sum(terms: Term[]): Duration {
  const total = (part: keyof Duration) =>
    terms.reduce((sofar, [amount, unit]) => sofar + amount * (SIZES[unit][part] ?? 0), 0);
  const months = total("months");
  const days = total("days") + (months % 1) * 30;
  const seconds = total("seconds") + (days % 1) * DAY;
  return { months: Math.floor(months), days: Math.floor(days), seconds: Math.round(seconds * 1e6) / 1e6 };
}

/** ISO 8601, which PostgreSQL reads as an interval whatever its settings. */
export function toInterval({ months, days, seconds }: Duration): string {
  return `P${months}M${days}DT${seconds}S`;
}

/** For comparing and for timers: a month counts as a twelfth of 365 days. */
export function toMilliseconds({ months, days, seconds }: Duration): number {
  return ((months * 365 * DAY) / 12 + days * DAY + seconds) * 1000;
}

export function formatDuration({ months, days, seconds }: Duration): string {
  const rest = Number((seconds % 60).toFixed(6));
  const parts: [number, string][] = [
    months % 12 === 0 ? [months / 12, "year"] : [months, "month"],
    [days, "day"],
    [Math.floor(seconds / 3600), "hour"],
    [Math.floor(seconds / 60) % 60, "minute"],
    Number.isInteger(rest) ? [rest, "second"] : [Number((rest * 1000).toFixed(3)), "millisecond"],
  ];
  const words = parts
    .filter(([amount]) => amount !== 0)
    .map(([amount, unit]) => `${amount} ${unit}${amount === 1 ? "" : "s"}`);
  return words.join(" ") || "0 seconds";
}

/** How many of each unit of a number since 1970 make a second. */
export const PER_SECOND: Record<EpochUnit, number> = {
  seconds: 1,
  milliseconds: 1e3,
  microseconds: 1e6,
  nanoseconds: 1e9,
};

export const EPOCH_UNITS = Object.keys(PER_SECOND) as EpochUnit[];

export function epochUnitNamed(word: string): string | undefined {
  if (/^([uµμ]s|usecs?|micros|microseconds?)$/i.test(word)) return "microseconds";
  return /^(ns|nsecs?|nanos|nanoseconds?)$/i.test(word) ? "nanoseconds" : unitNamed(word);
}
