import { period } from "../../output/prose/amounts.ts";

export { bytes, count, moment, number, percent, period, rows } from "../../output/prose/amounts.ts";

export function elapsed(milliseconds: number): string {
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  return milliseconds < 120_000 ? `${(milliseconds / 1000).toFixed(1)} s` : period(milliseconds / 1000);
}

export const ago = (time: string, now: string): string =>
  `${period((Date.parse(now) - Date.parse(time)) / 1000)} ago`;
