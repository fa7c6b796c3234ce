import { autocommit } from "../../postgres/client/database.ts";
import type { Pages } from "../../postgres/rows.ts";
import { inPages } from "../../postgres/rows.ts";
import type { Extent } from "../../rule/count.ts";
import { extentOf } from "../../rule/count.ts";
import { isEntangled } from "../../rule/family/blockers.ts";
import { WHOLE_TABLE } from "../../rule/groups.ts";
import { matchesWithin } from "../../rule/predicate.ts";
import { findRows, type Source } from "./source.ts";

/** `extent` is the table's, as the job first saw it. */
type PagesSlice = Pages & { kind: "pages"; extent?: Extent };

/** A job has a cost of its own, so jobs grow with the table once there are enough to share among workers. */
const PAGES_PER_JOB = { least: 2_048, most: 16_384 };
const JOBS = { enough: 8, most: 500 };

/** Ranges of the table's pages, each read once. */
export const pages: Source<PagesSlice> = {
  async split(tx, rule, _groups, region) {
    if (isEntangled(rule)) return [{ kind: "pages", from: 0 }];
    const extent = await extentOf(tx, rule.table);
    const length = Math.ceil(
      Math.max(
        PAGES_PER_JOB.least,
        Math.min(extent.pages / JOBS.enough, PAGES_PER_JOB.most),
        extent.pages / JOBS.most,
      ),
    );
    const count = Math.max(1, Math.ceil(extent.pages / length));
    return Array.from({ length: count }, (_, index) => ({
      kind: "pages",
      from: index * length,
      to: index < count - 1 ? (index + 1) * length : undefined,
      ...(region && { extent: { pages: extent.pages, rows: region.rows } }),
    }));
  },

  label: ({ table }, { from, to }) =>
    `${table.name}, pages ${from} to ${to === undefined ? "the end" : to - 1}`,

  async next(database, { table }, slice, size) {
    const { from, extent = await autocommit(database, (tx) => extentOf(tx, table)) } = slice;
    const end = Math.min(slice.to ?? Infinity, extent.pages);
    if (from >= end) return undefined;
    const to = Math.min(end, from + Math.ceil(size / Math.max(extent.rows / extent.pages, 10)));
    const within = inPages(table, { from, to });
    return {
      groups: [WHOLE_TABLE],
      within,
      size,
      search: async (tx, groupSet) => ({
        rows: await findRows(tx, groupSet, matchesWithin(groupSet, within)),
        hasMore: false,
      }),
      rest: to < end ? { ...slice, from: to, extent } : undefined,
      share: (to - from) / (end - from),
    };
  },

  cut(slice, { from }) {
    if (from < slice.from || from >= (slice.to ?? Infinity)) return undefined;
    return { before: slice.from < from ? [{ ...slice, to: from }] : [], after: { ...slice, from } };
  },
};
