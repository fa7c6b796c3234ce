import type { Blocker, Hold, PolicyResult, PolicyStatus } from "../../core/results.ts";
import { type Line, type Style, styled } from "../text.ts";
import { field, firstFew, messageLines } from "./layout.ts";
import { number, percent, rows } from "./words.ts";

export const STATUS_STYLES: Record<PolicyStatus, Style> = {
  done: "green",
  behind: "yellow",
  held: "yellow",
  paused: "yellow",
  disabled: "dim",
  failed: "red",
  refused: "red",
};

export const heading = (name: string, verdict: string, style: Style): Line => [
  styled("bold", name),
  ": ",
  styled(style, verdict),
];

export function blockedLines({ blockers }: PolicyResult): Line[] {
  const tables = [...new Set(blockers.flatMap((blocker) => blocker.with ?? []))];
  const remedy =
    tables.length > 0
      ? [
          `to delete those rows too, add to the delete: with: ${tables.length > 10 ? "all" : `[${tables.join(", ")}]`}`,
        ]
      : [];
  return field("blocked", [...firstFew(blockers.map(blockerText), 10), ...remedy]);
}

function blockerText({ rows: blocked, table, key, kept }: Blocker): string {
  if (kept) return `${rows(blocked)} whose family holds a kept row of ${table}: ${kept}`;
  return key
    ? `${rows(blocked)} still referenced from ${table}, by ${key}`
    : `${rows(blocked)} whose cascade would take a row of ${table} that this policy keeps`;
}

export const holdLines = (label: string, { holds, moreHolds }: PolicyResult): Line[] =>
  field(label, firstFew(holds.map(holdText), 5, moreHolds), "yellow");

function holdText({ group, table, matched, size, limit }: Hold): string {
  const share = size > 0 ? ` (${percent(matched / size)})` : "";
  const place = table ? `table ${table}: ` : group === undefined ? "" : `group ${group}: `;
  return `${place}${number(matched)} of ${rows(size)} match${share}, and the guard allows ${number(limit)}`;
}

export const noticeLines = ({ errors, warnings }: PolicyResult): Line[] => [
  ...warnings.flatMap((warning) => field("warning", messageLines(warning), "yellow")),
  ...errors.flatMap((error) => field("error", messageLines(error), "red")),
];
