import { sql } from "drizzle-orm";
import { autocommit } from "../../postgres/client/database.ts";
import { texts } from "../../postgres/sql.ts";
import type { Slice } from "../../state/types.ts";
import type { Source } from "./source.ts";

type Partitions = Extract<Slice, { kind: "partitions" }>;

/** Whole partitions, one at a time. The producer chooses them, and other jobs take the rows of those that stay. */
export const partitions: Source<Partitions> = {
  split: async () => [],
  label: ({ table }, slice) => `${table.name}, ${slice.partitions.length} expired partitions`,
  async next(database, _rule, slice) {
    const oids = texts(slice.partitions.map(({ oid }) => oid));
    const attached = await autocommit(database, (tx) =>
      tx.rows<{ oid: string }>(
        sql`select oid::text from pg_class where oid = any(${oids}::oid[]) and relispartition`,
      ),
    );
    const left = new Set(attached.map(({ oid }) => oid));
    const [first, ...others] = slice.partitions.filter(({ oid }) => left.has(oid));
    return (
      first && {
        groups: [],
        partition: { ...first, undoSince: slice.undoSince },
        search: async () => ({ rows: [], hasMore: false }),
        rest: others.length > 0 ? { ...slice, partitions: others } : undefined,
        share: 1 / left.size,
      }
    );
  },
};
