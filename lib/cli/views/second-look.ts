import type { NoticePlan, OrphanCounts, OrphanPlan, SearchReport } from "../../core/results.ts";
import { bytes, count, firstFew, number, rows } from "../../output/prose/amounts.ts";
import type { Line } from "../text.ts";
import { styled } from "../text.ts";
import { field } from "./layout.ts";

/* What a plan or a run says of orphans, notices and a search by value. */

const sized = (things: number, size: number): string =>
  `${number(things)}${size > 0 ? ` (${bytes(Math.max(size, 1024))})` : ""}`;

export const orphanLines = (counts: OrphanCounts, examples?: OrphanPlan["examples"]): Line[] => [
  ...field("listed", [sized(counts.listed, counts.listedBytes)]),
  ...field("unnamed", [
    sized(counts.unnamed, counts.unnamedBytes),
    ...(examples?.unnamed ?? []).map((each) => styled("dim", each)),
  ]),
  ...field("due", [sized(counts.due, counts.dueBytes)]),
  ...field(
    "missing",
    [
      `${number(counts.missing)} of the ${number(counts.named)} that rows name`,
      ...(examples?.missing ?? []).map((each) => styled("dim", each)),
    ],
    counts.missing > 0 ? "yellow" : "dim",
  ),
];

export const noticePlanLines = ({ handler, toTell, examples, waiting }: NoticePlan): Line[] => [
  ...field("to tell", [`${rows(toTell)}, by ${handler}`, ...examples.map((each) => styled("dim", each))]),
  ...field("told", firstFew(waiting.map((each) => `${rows(each.rows)} can go from ${each.until}`))),
];

export function searchLines({ columns, tables, unread }: SearchReport): Line[] {
  const listed = (some: SearchReport["columns"]): string[] =>
    some.map((each) => `${each.table}.${each.column}, in ${rows(each.rows)}`);
  const left = columns.filter(({ retained }) => !retained);
  return [
    ...field("searched", [`${count(tables, "table")}${left.length === 0 ? ", and found nothing else" : ""}`]),
    ...field("found in", listed(left), "red"),
    ...field("retained", listed(columns.filter(({ retained }) => retained))),
    ...field("not read", unread, "red"),
  ];
}
