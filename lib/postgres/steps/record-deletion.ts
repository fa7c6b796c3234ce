import { type SQL, sql } from "drizzle-orm";
import { type Cascade, deletes } from "../cascade.ts";
import type { Catalog, Column, Table } from "../catalog.ts";
import { changeTo, storedColumns, updateOf } from "../change.ts";
import type { Transaction } from "../database.ts";
import type { Descendant } from "../reach.ts";
import { type Address, keysOf, type Row, seeded, seedOf } from "../rows.ts";
import type { Undo } from "../rule.ts";
import { cast, column, image, list } from "../sql.ts";

type Entry = Address & { root: Row };

/** Inheritance children, by oid. One may have columns of its own, and its rows must go back to it. */
type Heirs = Map<string, Table>;

export async function readHeirs(catalog: Catalog, { root, links }: Cascade): Promise<Heirs> {
  const parents = [root, ...links.map(({ child }) => child)].filter(({ partitioned }) => !partitioned);
  const heirs: Heirs = new Map();
  for (const oid of parents.flatMap(({ descendants }) => descendants))
    heirs.set(oid, await catalog.table(oid));
  return heirs;
}

const source = (table: Table, entries: Entry[]): SQL =>
  sql`from ${seeded(table, seedOf(entries))} join ${keysOf(entries.map(({ root }) => root))} using (_root)`;

/**
 * Copies what a delete is about to take or overwrite, while all of it is locked. A restore goes through the
 * records backwards, so the policy's own rows are written last.
 */
export async function recordDeletion(
  tx: Transaction,
  heirs: Heirs,
  undo: Undo,
  table: Table,
  rows: Row[],
  descendants: Descendant[],
): Promise<void> {
  const going = new Set(rows.map(({ oid, tid }) => oid + tid));
  const isNew = ({ oid, tid }: Address): boolean => !going.has(oid + tid) && Boolean(going.add(oid + tid));
  const deleted = descendants.filter((each) => deletes(each.link) && isNew(each));
  const orphaned = descendants.filter(({ link, oid, tid }) => !deletes(link) && !going.has(oid + tid));

  for (const link of new Set(orphaned.map((each) => each.link))) {
    const { change, columns } = updateOf(link.child, link.key.resetColumns);
    const after = (each: Column): SQL => {
      if (!link.key.resetColumns.includes(each.name)) return column(link.child.name, each.name);
      return cast(sql.raw(`(${(link.effect === "set default" && each.default) || "null"})`), each.fullType);
    };
    await tx.affect(sql`with _changed (_key, _before, _after) as (
        select _key, ${image(link.child.name, columns)}, array[${list(columns.map((each) => sql`${after(each)}::text`))}]
        ${source(
          link.child,
          orphaned.filter((each) => each.link === link),
        )})
      ${await undo(tx, change)}`);
  }

  const record = async (from: Table, entries: Entry[], root: boolean): Promise<void> => {
    const homeOf = ({ oid }: Address): Table => heirs.get(oid) ?? from;
    for (const home of new Set(entries.map(homeOf))) {
      const columns = storedColumns(home);
      await tx.affect(sql`with _changed (_key, _before, _after) as (
          select _key, ${image(home.name, columns)}, null::text[]
          ${source(
            home,
            entries.filter((entry) => homeOf(entry) === home),
          )})
        ${await undo(tx, { ...changeTo(home, "delete", columns), root })}`);
    }
  };
  for (const child of [...new Set(deleted.map(({ link }) => link.child))].reverse()) {
    await record(
      child,
      deleted.filter(({ link }) => link.child === child),
      false,
    );
  }
  await record(
    table,
    rows.map((row) => ({ ...row, root: row })),
    true,
  );
}
