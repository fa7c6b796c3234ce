import { groupBy } from "../../core/lists.ts";
import { type Candidate, describeKey, hasKeyIn } from "../../postgres/rows.ts";
import { readGroups } from "../../rule/groups.ts";
import { matchesWithin } from "../../rule/predicate.ts";
import { andOthers, findRows, type Source } from "./source.ts";

export interface KeysSlice {
  kind: "keys";
  /** Each is a JSON array of its columns as text. They are taken in this order. */
  keys: string[];
  /** Set where they are what other jobs left. */
  round?: number;
  /** Runs of them, from and up to an index, that can go only together. */
  cycles?: [number, number][];
}

export const keysSlice = (some: string[]): KeysSlice => ({ kind: "keys", keys: some });

/** Rows that another search has found already. They are found again wherever they have moved. */
export const keys: Source<KeysSlice> = {
  split: async () => [],
  label: ({ table }, slice) =>
    `${table.name}, ${andOthers(describeKey(table, slice.keys[0] ?? "[]"), slice.keys.length)}`,
  async next(database, rule, slice) {
    const within = hasKeyIn(rule.table, slice.keys);
    return {
      groups: await readGroups(database, rule, {}, within),
      async search(tx, groupSet) {
        const found = groupBy(
          await findRows(tx, groupSet, matchesWithin(groupSet, within)),
          ({ key }) => key,
        );
        // Without their addresses, since these may be the rows that keep moving.
        const cycleOf = new Map(
          slice.cycles?.flatMap(([from, to]) => slice.keys.slice(from, to).map((key) => [key, `${from}`])),
        );
        const rows = slice.keys.flatMap((key) => found.get(key)?.slice(0, 1) ?? []);
        return {
          rows: rows.map(({ key, group, seenAt }) => ({
            key,
            group,
            cycle: cycleOf.get(key),
            seenAt: rule.table.lockable ? undefined : seenAt,
          })),
          hasMore: false,
        };
      },
      share: 1,
    };
  },
};

export function sliceOf(rows: Candidate[], round?: number): KeysSlice {
  const spans = new Map<string, [number, number]>();
  for (const [index, { cycle }] of rows.entries())
    if (cycle !== undefined) spans.set(cycle, [spans.get(cycle)?.[0] ?? index, index + 1]);
  return {
    kind: "keys",
    keys: rows.map(({ key }) => key),
    round,
    ...(spans.size > 0 && { cycles: [...spans.values()] }),
  };
}
