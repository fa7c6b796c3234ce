import { sum } from "../../core/lists.ts";
import { type Group, groupId, groupLabel } from "../../rule/groups.ts";
import { findOldest } from "./oldest-first.ts";
import { andOthers, type Source } from "./source.ts";

interface Groups {
  kind: "groups";
  groups: Group[];
}

const GROUPS_PER_JOB = 200;
const ROWS_PER_JOB = 100_000;

/** Groups, packed by their sizes. */
export const groups: Source<Groups> = {
  async split(_tx, _rule, all) {
    const slices: Groups[] = [];
    for (let from = 0; from < all.length; ) {
      const pack = packOf(all.slice(from, from + GROUPS_PER_JOB), ROWS_PER_JOB);
      slices.push({ kind: "groups", groups: pack.map(({ values, size }) => ({ values, size })) });
      from += pack.length;
    }
    return slices;
  },

  label: ({ table }, slice) =>
    `${table.name}, group ${andOthers(groupLabel(slice.groups[0]?.values ?? []), slice.groups.length)}`,

  async next(_database, _rule, slice, rows) {
    const pack = packOf(slice.groups, rows);
    const rest = slice.groups.slice(pack.length);
    return {
      groups: pack,
      size: sum(pack.map(({ size }) => size)),
      search: (tx, groupSet, after) => findOldest(tx, groupSet, after?.position),
      rest: rest.length > 0 ? { ...slice, groups: rest } : undefined,
      share: pack.length / slice.groups.length,
    };
  },

  cut(slice, stop) {
    const first = groupId(stop.groups[0]?.values ?? []);
    const at = slice.groups.findIndex(({ values }) => groupId(values) === first);
    if (at < 0) return undefined;
    const before = at > 0 ? [{ ...slice, groups: slice.groups.slice(0, at) }] : [];
    return { before, after: { ...slice, groups: slice.groups.slice(at) } };
  },
};

/** The first groups that have at most `mostRows` together. A larger group goes alone. */
function packOf(all: Group[], mostRows: number): Group[] {
  let rows = 0;
  return all.filter(({ size }, index) => {
    rows += size;
    return index === 0 || rows <= mostRows;
  });
}
