import type { Slice } from "../state/types.ts";
import type { Source } from "./source.ts";

type Partitions = Extract<Slice, { kind: "partitions" }>;

/** Whole partitions, one at a time. The producer chooses them, and other jobs take the rows of those that stay. */
export const partitions: Source<Partitions> = {
  split: async () => [],
  label: ({ table }, slice) => `${table.name}, ${slice.partitions.length} expired partitions`,
  async next(_database, _rule, slice) {
    const [first, ...others] = slice.partitions;
    return (
      first && {
        groups: [],
        partition: { ...first, undoSince: slice.undoSince },
        search: async () => ({ rows: [], hasMore: false }),
        rest: others.length > 0 ? { ...slice, partitions: others } : undefined,
        share: 1 / slice.partitions.length,
      }
    );
  },
};
