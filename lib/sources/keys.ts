import { groupBy } from "../core/lists.ts";
import { describeKey, hasKeyIn } from "../postgres/rows.ts";
import { readGroups } from "../postgres/rule/groups.ts";
import { matchesWithin } from "../postgres/rule/predicate.ts";
import type { Slice } from "../state/types.ts";
import { andOthers, findRows, type Source } from "./source.ts";

type Keys = Extract<Slice, { kind: "keys" }>;

/** Rows that another search has found already. They are found again wherever they have moved. */
export const keys: Source<Keys> = {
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
        const rows = slice.keys.flatMap((key) => found.get(key)?.slice(0, 1) ?? []);
        return {
          rows: rule.table.lockable ? rows.map(({ key, group }) => ({ key, group })) : rows,
          hasMore: false,
        };
      },
      share: 1,
    };
  },
};
