import { sum } from "../lists.ts";
import type { Cohort } from "../postgres/cohort.ts";
import { extentOf } from "../postgres/count.ts";
import type { Database } from "../postgres/database.ts";
import { findInPages, findOldest, type OrderedRow, type Pages } from "../postgres/find.ts";
import { type Group, WHOLE_TABLE } from "../postgres/groups.ts";
import type { Row } from "../postgres/rows.ts";
import type { Rule } from "../postgres/rule.ts";
import type { Slice } from "../state/types.ts";
import { packs, ROWS_PER_SEARCH } from "./split.ts";

/** A piece of a slice: some pages, some groups, or the whole table from its oldest row on. */
export interface Stretch {
  groups: Group[];
  pages?: Pages;
  after?: string[];
  /** About how many of the table's rows it holds, whether or not they match. */
  size: number;
  /** The slice from this stretch on. */
  rest: Slice;
  /** How much of the slice comes before it, from 0 to 1. */
  share: number;
  /** The matching rows that it has turned out to hold. */
  found: number;
}

export type SearchSlice = Exclude<Slice, { kind: "keys" }>;

/** Cuts a slice as it goes, each stretch to about `rows()` rows of the table. */
export async function* stretchesOf(
  database: Database,
  rule: Rule,
  slice: SearchSlice,
  rows: () => number,
): AsyncGenerator<Stretch> {
  if (slice.kind === "oldest-first") {
    yield { groups: [WHOLE_TABLE], after: slice.after, size: Infinity, rest: slice, share: 0, found: 0 };
    return;
  }
  if (slice.kind === "groups") {
    let done = 0;
    for (const groups of packs(slice.groups, rows)) {
      yield {
        groups,
        size: sum(groups.map(({ size }) => size)),
        rest: { ...slice, groups: slice.groups.slice(done) },
        share: done / slice.groups.length,
        found: 0,
      };
      done += groups.length;
    }
    return;
  }

  const extent = await database.transaction((tx) => extentOf(tx, rule.table));
  let end = Math.min(slice.to ?? Infinity, extent.pages);
  // Stale statistics can claim that full pages are empty, so what the stretches hold corrects them.
  let rowsPerPage = Math.max(extent.rows / extent.pages, 10);
  for (let from = slice.from; from < end; ) {
    const size = rows();
    const to = Math.min(end, from + Math.ceil(size / rowsPerPage));
    const share = (from - slice.from) / (end - slice.from);
    const stretch: Stretch = {
      groups: [WHOLE_TABLE],
      pages: { from, to },
      size,
      rest: { ...slice, from },
      share,
      found: 0,
    };
    yield stretch;
    rowsPerPage = Math.max(rowsPerPage, stretch.found / (to - from));
    from = to;
    // Updates have meanwhile moved rows past the end. One look is enough, or inserts could keep us for ever.
    if (from === extent.pages && slice.to === undefined)
      end = (await database.transaction((tx) => extentOf(tx, rule.table))).pages;
  }
}

/** The stretch's matching rows, a search at a time. No search goes over the rows of an earlier one. */
export async function* rowsOf(
  database: Database,
  cohort: Cohort,
  stretch: Stretch,
): AsyncGenerator<(Row & Partial<OrderedRow>)[]> {
  const { pages } = stretch;
  if (pages) {
    const rows = await database.transaction((tx) => findInPages(tx, cohort, pages));
    stretch.found += rows.length;
    return yield rows;
  }
  for (let { after } = stretch; ; ) {
    const rows = await database.transaction((tx) => findOldest(tx, cohort, ROWS_PER_SEARCH, after));
    stretch.found += rows.length;
    yield rows;
    if (rows.length < ROWS_PER_SEARCH) return;
    after = rows.at(-1)?.position;
  }
}
