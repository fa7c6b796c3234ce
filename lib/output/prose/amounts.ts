import { formatNumber } from "../../core/words.ts";

export const number = (value: number): string => formatNumber(Math.round(value));

export const count = (value: number, noun: string, plural = `${noun}s`): string =>
  `${number(value)} ${value === 1 ? noun : plural}`;

export const rows = (value: number): string => count(value, "row");

/** Never rounds some to none, or most to all. */
export function percent(share: number): string {
  if (share > 0 && share < 0.001) return "under 0.1%";
  if (share > 0.999 && share < 1) return "over 99.9%";
  return `${Number((share * 100).toFixed(1))}%`;
}

const UNITS: [name: string, seconds: number][] = [
  ["year", 365.25 * 86_400],
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];

/** Roughly, in the largest unit of which there are two. */
export function period(seconds: number): string {
  const [name, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? ["second", 1];
  return count(Math.max(0, Math.round(seconds / size)), name);
}

/** A time that JavaScript cannot hold, such as `-infinity`, is shown as it came. */
export function moment(time: string): string {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? time : date.toISOString().replace(/T(\d\d:\d\d).*/, " $1 UTC");
}

export function bytes(size: number): string {
  const power = size < 10_000 * 1024 ? 1 : size < 10_000 * 1024 ** 2 ? 2 : 3;
  return `${number(size / 1024 ** power)} ${["kB", "MB", "GB"][power - 1]}`;
}

/** The first few, and how many more there are. */
export function firstFew(items: string[], limit = 5, unlisted = 0): string[] {
  const more = Math.max(0, items.length - limit) + unlisted;
  return more > 0 ? [...items.slice(0, limit), `and ${more} more`] : items;
}
