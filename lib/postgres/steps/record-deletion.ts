import { type SQL, sql } from "drizzle-orm";
import { groupBy } from "../../lists.ts";
import { type Cascade, deletes, type Link } from "../cascade.ts";
import type { Catalog, Table } from "../catalog.ts";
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
  sql`from ${seeded(table, seedOf(entries))} join ${keysOf(entries.map(({ root }) => root))} on _keys._root = _seed._root`;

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

  // A row with several keys to deleted rows is recorded once, with all that they reset.
  const byRow = [...groupBy(orphaned, ({ oid, tid }) => oid + tid).values()];
  for (const alike of groupBy(byRow, (same) =>
    [...new Set(same.map(({ link }) => link.number))].sort().join(),
  ).values()) {
    const links = alike[0]?.map(({ link }) => link) ?? [];
    await recordReset(
      tx,
      undo,
      links,
      alike.flatMap((same) => same.slice(0, 1)),
    );
  }

  const record = async (from: Table, entries: Entry[], root: boolean): Promise<void> => {
    const homeOf = ({ oid }: Address): Table => heirs.get(oid) ?? from;
    for (const home of new Set(entries.map(homeOf))) {
      const columns = storedColumns(home);
      await tx.affect(sql`with _changed (_key, _before, _after) as (
          select _keys._key, ${image(home.name, columns)}, null::text[]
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

async function recordReset(tx: Transaction, undo: Undo, links: Link[], entries: Entry[]): Promise<void> {
  const table = links[0]?.child;
  if (!table) return;
  const { change, columns } = updateOf(table, [...new Set(links.flatMap(({ key }) => key.resetColumns))]);
  const after = columns.map((each) => {
    const effect = links.find(({ key }) => key.resetColumns.includes(each.name))?.effect;
    const reset = sql.raw(`(${(effect === "set default" && each.default) || "null"})`);
    return sql`${effect ? cast(reset, each.fullType) : column(table.name, each.name)}::text`;
  });
  await tx.affect(sql`with _changed (_key, _before, _after) as (
      select _keys._key, ${image(table.name, columns)}, array[${list(after)}] ${source(table, entries)})
    ${await undo(tx, change)}`);
}
