import { mayNeedMorePasses } from "../postgres/blocked.ts";
import { isIndexed } from "../postgres/catalog.ts";
import type { Cohort } from "../postgres/cohort.ts";
import { countUpTo, extentOf } from "../postgres/count.ts";
import type { Transaction } from "../postgres/database.ts";
import { type Group, groupLabel } from "../postgres/groups.ts";
import { isOverdue } from "../postgres/predicate.ts";
import { describeKey } from "../postgres/rows.ts";
import { isRanked, type Rule, soleTiming } from "../postgres/rule.ts";
import type { NewJob } from "../state/jobs.ts";
import type { Slice } from "../state/types.ts";
import { budgetName } from "./guard.ts";
import type { SettledPace } from "./pace.ts";

/** How many rows one search returns. It bounds a worker's memory. */
export const ROWS_PER_SEARCH = 10_000;

/** Above this share of the table, reading every page in order beats following the index. */
const BACKLOG_SHARE = 0.05;
const PAGES_PER_JOB = 2_048;
const MOST_PAGE_JOBS = 500;
const GROUPS_PER_JOB = 200;
const ROWS_PER_JOB = 100_000;

export type Search = Exclude<Slice["kind"], "keys">;

/** How to find the policy's rows. `cohort` is any one of its cohorts. */
export async function chooseSearch(tx: Transaction, cohort: Cohort, pace: SettledPace): Promise<Search> {
  const { rule } = cohort;
  if (rule.groupBy.length > 0) return "groups";
  if (isRanked(rule) || (pace.rowsPerRun ?? Infinity) <= ROWS_PER_SEARCH) return "oldest-first";

  const column = soleTiming(rule)?.column;
  if (!column || !isIndexed(rule.table, [column])) return "pages";
  if (pace.rowsPerRun) return "oldest-first";
  // Counted through the index, because the statistics of an age column are always behind.
  const backlog = Math.ceil(BACKLOG_SHARE * (await extentOf(tx, rule.table)).rows) + 1;
  return (await countUpTo(tx, rule.table, isOverdue(cohort), backlog)) < backlog ? "oldest-first" : "pages";
}

export async function split(tx: Transaction, rule: Rule, search: Search, groups: Group[]): Promise<Slice[]> {
  if (groups.length === 0) return [];
  if (search === "oldest-first") return [{ kind: "oldest-first" }];
  if (search === "groups") {
    const bare = groups.map(({ values, size }) => ({ values, size }));
    return [...packs(bare, () => ROWS_PER_JOB)].map((pack) => ({ kind: "groups", groups: pack }));
  }
  // Rows that unblock or move each other must be in one job, which goes over them again.
  if (mayNeedMorePasses(rule)) return [{ kind: "pages", from: 0 }];
  const { pages } = await extentOf(tx, rule.table);
  const length = Math.max(PAGES_PER_JOB, Math.ceil(pages / MOST_PAGE_JOBS));
  const count = Math.max(1, Math.ceil(pages / length));
  return Array.from({ length: count }, (_, index) => ({
    kind: "pages",
    from: index * length,
    to: index < count - 1 ? (index + 1) * length : undefined,
  }));
}

/** Runs of groups with at most `mostRows()` rows together. A larger group goes alone. */
export function* packs(groups: Group[], mostRows: () => number): Generator<Group[]> {
  let [pack, rows]: [Group[], number] = [[], 0];
  for (const group of groups) {
    if (pack.length === GROUPS_PER_JOB || (pack.length > 0 && rows + group.size > mostRows())) {
      yield pack;
      [pack, rows] = [[], 0];
    }
    pack.push(group);
    rows += group.size;
  }
  if (pack.length > 0) yield pack;
}

/** The same rows, starting where an earlier run met its deadline, so that short runs get round the table. */
export function startingAt(stop: Slice | undefined, slices: Slice[]): Slice[] {
  for (const [index, slice] of slices.entries()) {
    const halves = stop && cut(slice, stop);
    if (halves)
      return [halves.after, ...slices.slice(index + 1), ...slices.slice(0, index), ...halves.before];
  }
  return slices;
}

function cut(slice: Slice, stop: Slice): { before: Slice[]; after: Slice } | undefined {
  if (slice.kind === "oldest-first" && stop.kind === "oldest-first" && stop.after)
    return { before: [slice], after: stop };
  if (
    slice.kind === "pages" &&
    stop.kind === "pages" &&
    slice.from <= stop.from &&
    stop.from < (slice.to ?? Infinity)
  ) {
    return {
      before: slice.from < stop.from ? [{ ...slice, to: stop.from }] : [],
      after: { ...slice, from: stop.from },
    };
  }
  if (slice.kind !== "groups" || stop.kind !== "groups") return undefined;
  const first = budgetName(stop.groups[0]?.values ?? []);
  const at = slice.groups.findIndex(({ values }) => budgetName(values) === first);
  if (at < 0) return undefined;
  const before = at > 0 ? [{ ...slice, groups: slice.groups.slice(0, at) }] : [];
  return { before, after: { ...slice, groups: slice.groups.slice(at) } };
}

export const jobFor = (rule: Rule, slice: Slice): NewJob => ({ slice, label: labelOf(rule, slice) });

function labelOf({ table }: Rule, slice: Slice): string {
  const andOthers = (first: string | undefined, count: number): string =>
    `${first?.slice(0, 200)}${count > 1 ? ` and ${count - 1} more` : ""}`;
  switch (slice.kind) {
    case "pages":
      return `${table.name}, pages ${slice.from} to ${slice.to === undefined ? "the end" : slice.to - 1}`;
    case "oldest-first":
      return `${table.name}, oldest first`;
    case "groups":
      return `${table.name}, group ${andOthers(groupLabel(slice.groups[0]?.values ?? []), slice.groups.length)}`;
    case "keys":
      return `${table.name}, ${andOthers(describeKey(table, slice.keys[0] ?? "[]"), slice.keys.length)}`;
  }
}
