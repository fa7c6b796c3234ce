/* The application's triggers fire during a restore. These take back what they add, and refuse what they delete. */

import { sql } from "drizzle-orm";
import { groupBy, sum } from "../../core/lists.ts";
import type { TableAccount } from "../../postgres/account.ts";
import { isOwnWrite } from "../../postgres/account.ts";
import type { Catalog, Table } from "../../postgres/catalog/catalog.ts";
import { displayName, overlaps, overlapsOid } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { RowFault } from "../../postgres/client/errors.ts";
import { all, only } from "../../postgres/sql.ts";
import { matching, pairsOf } from "../../rule/pairs.ts";
import { savedPart } from "../../saved/restorable.ts";
import type { Portion } from "./put-back.ts";
import { hasKeyOf } from "./read-back.ts";
import { asTableRows, keyColumns } from "./reversal.ts";

/** How many rows the restore's own statements have added for each portion. It is negative for copies that they withdrew. */
type Added = Map<Portion, number>;

/** By how many rows triggers have made a table grow. `lines` are the account of that table, or of its partitions. */
function growth(added: Added, lines: TableAccount[]): number {
  const isHome = (table: Table): boolean =>
    lines.some(({ oid }) => (table.partitioned ? overlapsOid(table, oid) : table.oid === oid));
  const ours = [...added].map(([{ entry }, rows]) => (isHome(entry.table) ? rows : 0));
  return sum(lines.map(({ inserted, deleted }) => inserted - deleted)) - sum(ours);
}

/** Nothing would record a row that a trigger deletes. One that it replaces, as in a search index, is no loss. */
export function refuseLosses(added: Added, account: TableAccount[]): void {
  const lost = [...groupBy(account, ({ root }) => root.oid).values()].find(
    (lines) => lines.some(({ isLockedWhole }) => isLockedWhole) || growth(added, lines) < 0,
  )?.[0];
  if (lost) throw new RowFault(`a trigger would delete rows of "${displayName(lost.root)}"`);
}

/**
 * A trigger may give a new row children of its own, such as default settings. A restored row has its old ones in their
 * place. In a table that came after the run it has none, and keeps what the trigger gives it.
 */
export async function removeAdditions(
  tx: Transaction,
  catalog: Catalog,
  added: Added,
  account: TableAccount[],
): Promise<void> {
  const restored = [...added.keys()];
  for (const { entry, part } of restored) {
    for (const key of entry.childKeys) {
      const lines = account.filter(({ oid, root }) => [oid, root.oid].includes(key.child));
      // A row that was updated has this transaction's xmin too.
      if (growth(added, lines) <= 0 || lines.some(({ updated }) => updated > 0)) continue;
      const child = await catalog.table(key.child);
      const ours = restored.filter((each) => overlaps(each.entry.table, child));
      if (ours.some((each) => keyColumns(each.entry).length === 0)) continue;
      const areNotOurs = ours.map(
        (each) =>
          sql`not exists (select from ${savedPart(each.entry, each.part)} as _saved where ${hasKeyOf(each.entry, sql`_saved._before`)})`,
      );
      await tx.affect(sql`delete from ${only(child)} as _row using ${asTableRows(entry, savedPart(entry, part))}
        where ${all([matching(pairsOf(key), "_row", entry.table.name), isOwnWrite(sql`_row.xmin`), ...areNotOurs])}`);
    }
  }
}
