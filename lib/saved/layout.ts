/* Where a record's values belong, after whatever migrations have come since it was made. */

import type { Catalog, Column, Table } from "../postgres/catalog/catalog.ts";
import { columnsNamed, findByName } from "../postgres/catalog/catalog.ts";
import type { Change, Generated } from "../postgres/change.ts";

/** After a dump and a reload an oid means nothing, so it counts only where the columns agree too. */
export async function tableNow(
  catalog: Catalog,
  { schema, table: name, source, columns }: Pick<Change, "schema" | "table" | "source" | "columns">,
): Promise<Table | undefined> {
  const named = findByName(catalog, schema, name);
  if (named) return catalog.table(named.oid);
  const [renamed] = await catalog.tables(
    catalog.names.filter(({ oid }) => oid === source?.oid).map(({ oid }) => oid),
  );
  return renamed && columnsNamed(renamed, columns).length === columns.length ? renamed : undefined;
}

/** The record's numbers are those of this very table, so a column that is not found has been dropped, and not renamed. */
export const isNumberedLike = (table: Table, { source }: Change): boolean =>
  source?.oid === table.oid && Math.max(...source.numbers) <= table.lastColumnNumber;

/** The columns that were generated when the record was made, and have to be written now. */
export const noLongerGenerated = (table: Table, change: Change): { column: Column; was: Generated }[] =>
  (change.generated ?? []).flatMap((was) => {
    const column = table.columns.find(({ name, number }) =>
      isNumberedLike(table, change) ? number === was.number : name === was.name,
    );
    return column && !column.generated ? { column, was } : [];
  });

/** The table did not refer to this one when the record was made. */
export const isNewReferrer = (table: Table, change: Change, child: string): boolean =>
  isNumberedLike(table, change) && change.referrers?.includes(child) === false;

/** A column is known by its number, which follows a rename, and otherwise by its name. */
export function columnsNow(table: Table, change: Change): (Column | undefined)[] {
  const numbers = isNumberedLike(table, change) ? change.source?.numbers : undefined;
  const byNumber = change.columns.map((_, index) =>
    table.columns.find(({ number }) => number === numbers?.[index]),
  );
  return change.columns.map(
    (wanted, index) =>
      byNumber[index] ?? table.columns.find((each) => each.name === wanted && !byNumber.includes(each)),
  );
}
