import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { addCounts } from "../../core/lists.ts";
import type { Table } from "../../postgres/catalog/catalog.ts";
import { overlaps } from "../../postgres/catalog/catalog.ts";
import type { Recording, Undo } from "../../postgres/change.ts";
import type { RowSet } from "../../postgres/rows.ts";
import { isAt } from "../../postgres/rows.ts";
import { aliased, all, column, image, list, name, paired, qualified, unionAll } from "../../postgres/sql.ts";
import type { Claimed } from "../../rule/claimed.ts";
import type { Family, Link } from "../../rule/family/links.ts";
import { deletes, inOrder, numbersOf } from "../../rule/family/links.ts";
import { columnsOn } from "../../rule/pairs.ts";
import { changeTo, deletedColumns } from "../../saved/change.ts";
import { isPlainKey } from "./statement.ts";

/*
 * Where our own statement deletes every row of a family, it records them from its `returning`, and reads no row twice.
 * The family needs no locks beforehand: a child that arrives meanwhile breaks its key, and the batch is tried again.
 */

export interface RecordedDeletion {
  statement(rows: RowSet, keys: SQL, records?: SQL[]): SQL;
  /** Returns how many of the claimed rows it deleted, and how many others, by table oid. */
  run(claim: Claimed, undo?: Undo): Promise<{ own: number; others: Record<string, number> }>;
}

const deletedBy = (number: number): SQL => name(`_deleted_${number}`);

/** A parent's column, under a name that none of ours has. */
const passedOn = ({ columns }: Table, wanted: string): SQL =>
  name(`_of_${columns.findIndex((each) => each.name === wanted)}`);

/** Undefined where a foreign key acts by itself, a link has no key, or a table has inheritance children. */
export function deletionOnRecord(
  { root, links: every }: Family,
  isArchived: boolean,
): RecordedDeletion | undefined {
  const links = inOrder(every.filter(deletes));
  const isPlain = (link: Link): boolean =>
    link.key?.enforced === true && link.key.onDelete === "restrict" && isPlainKey(link);
  const tables = [...new Set(links?.map(({ child }) => child))];
  const hasHeirs = [root, ...tables].some(
    ({ partitioned, descendants }) => !partitioned && descendants.length > 0,
  );
  if (!links?.length || !every.every(isPlain) || hasHeirs || tables.some((table) => overlaps(table, root)))
    return undefined;

  /** Each row passes the key of the policy's row down to its children. */
  const returning = (table: Table, number: number): SQL => {
    const referred = links.flatMap(({ causes, pairs }) =>
      causes.includes(number) ? columnsOn("ours", pairs) : [],
    );
    return list([
      sql`_above._key, ${image(table.name, deletedColumns(table, isArchived))} as _before`,
      ...[...new Set(referred)].map((each) => sql`${column(table.name, each)} as ${passedOn(table, each)}`),
    ]);
  };
  const levels = links.map(({ child, parent, pairs, causes, number }) => {
    const values = list(pairs.map(({ ours }) => passedOn(parent, ours)));
    return sql`${deletedBy(number)} as (delete from ${qualified(child)}
      using (${unionAll(causes.map((cause) => sql`select _key, ${values} from ${deletedBy(cause)}`))}) as _above
      where ${all(pairs.map(({ theirs, ours }) => sql`${column(child.name, theirs)} = _above.${passedOn(parent, ours)}`))}
      returning ${returning(child, number)})`;
  });
  const counts = [0, ...numbersOf(links)].map((number) => sql`(select count(*) from ${deletedBy(number)})`);

  function statement(rows: RowSet, keys: SQL, records: SQL[] = []): SQL {
    const own = sql`${deletedBy(0)} as (delete from ${aliased(root)}
      using ${paired(sql`select * from ${rows.relation}`, sql`select * from ${keys}`, "_root")} as _above
      where ${isAt(root.name, "_above")} returning ${returning(root, 0)})`;
    return sql`with ${list([own, ...levels, ...records])}\nselect to_json(array[${list(counts)}]) as counts`;
  }
  const recording = (table: Table, numbers: number[], isRoot = false): Recording => ({
    change: { ...changeTo(table, "delete", deletedColumns(table, isArchived)), root: isRoot },
    rows: unionAll(
      numbers.map((number) => sql`select _key, _before, null::text[] as _after from ${deletedBy(number)}`),
    ),
  });

  return {
    statement,
    async run({ tx, rows, keys, groupSet }, undo) {
      const records = await undo?.(tx, [
        ...tables
          .toReversed()
          .map((table) => recording(table, numbersOf(links.filter(({ child }) => child === table)))),
        recording(root, [0], !groupSet.rule.above),
      ]);
      const [done] = await tx.rows<{ counts: number[] }>(statement(rows, keys, records));
      const [own = 0, ...others] = done?.counts ?? [];
      return {
        own,
        others: addCounts(...links.map(({ child }, index) => ({ [child.oid]: others[index] ?? 0 }))),
      };
    },
  };
}
