import type { Strategy } from "../../core/results.ts";
import { isIndexed } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { all } from "../../postgres/sql.ts";
import { countUpTo, extentOf } from "../../rule/count.ts";
import { isOverdue } from "../../rule/predicate.ts";
import { type GroupSet, isRanked, type Rule, soleTiming } from "../../rule/rule.ts";
import type { SettledPace } from "../../rule/settle.ts";
import type { NewJob } from "../../state/jobs.ts";
import type { Slice } from "../../state/types.ts";
import { groups } from "./groups.ts";
import { keys } from "./keys.ts";
import { oldestFirst } from "./oldest-first.ts";
import { pages } from "./pages.ts";
import type { Region } from "./source.ts";
import { ROWS_PER_SEARCH, type Source } from "./source.ts";

const SOURCES = { pages, "oldest-first": oldestFirst, groups, keys };

export const isSourceSlice = ({ kind }: Slice): boolean => Object.hasOwn(SOURCES, kind);

/** A slice is only ever made by its own source, so the two fit. */
export const sourceFor = ({ kind }: Slice): Source<Slice> =>
  SOURCES[kind as keyof typeof SOURCES] as Source<Slice>;

/** Above this share of the table, reading every page in order beats following the index. */
const BACKLOG_SHARE = 0.05;

/** `groupSet` is any one of the policy's. */
export async function chooseSource(
  tx: Transaction,
  groupSet: GroupSet,
  pace: SettledPace,
  region?: Region,
): Promise<Strategy> {
  const { rule } = groupSet;

  if (rule.groupBy.length > 0) return "groups";
  if (isRanked(rule) || (pace.rowsPerRun ?? Infinity) <= ROWS_PER_SEARCH) return "oldest-first";

  const column = soleTiming(rule)?.column;
  if (!column || !isIndexed(rule.table, [column])) return "pages";
  if (pace.rowsPerRun) return "oldest-first";
  // Counted through the index, because the statistics of an age column are always behind.
  const backlog = Math.ceil(BACKLOG_SHARE * (region ?? (await extentOf(tx, rule.table))).rows) + 1;
  return (await countUpTo(tx, rule.table, all([region?.among, isOverdue(groupSet)]), backlog)) < backlog
    ? "oldest-first"
    : "pages";
}

/** The same rows, starting where an earlier run met its deadline, so that short runs get round the table. */
export function startingAt(stop: Slice | undefined, slices: Slice[]): Slice[] {
  for (const [index, slice] of slices.entries()) {
    const parts = stop?.kind === slice.kind && sourceFor(slice).cut?.(slice, stop);
    if (parts) return [parts.after, ...slices.slice(index + 1), ...slices.slice(0, index), ...parts.before];
  }
  return slices;
}

export const jobFor = (rule: Rule, slice: Slice): NewJob => ({
  slice,
  label: sourceFor(slice).label(rule, slice),
});
