import { sql } from "drizzle-orm";
import { integer } from "../../postgres/sql.ts";
import { WHOLE_TABLE } from "../../rule/groups.ts";
import { matches } from "../../rule/predicate.ts";
import type { Slice } from "../../state/types.ts";
import { findRows, ROWS_PER_SEARCH, type Source } from "./source.ts";

export type RequestSlice = Extract<Slice, { kind: "requests" }>;

/** One job for each open request, so that one person's trouble is on that person's receipt alone. */
export const requests: Source<RequestSlice> = {
  split: async (_tx, rule) =>
    (rule.requests ?? []).map(({ id, key }) => ({ kind: "requests", request: id, key })),

  label: ({ table }, { request }) => `${table.name}, erasure ${request}`,

  // The job binds the rule to its request. What one search leaves, the second look finds.
  next: async () => ({
    groups: [WHOLE_TABLE],
    search: async (tx, groupSet) => ({
      rows: await findRows(
        tx,
        groupSet,
        sql`${matches(groupSet)} limit (select ${integer(ROWS_PER_SEARCH)})`,
      ),
      hasMore: false,
    }),
    share: 1,
  }),
};
