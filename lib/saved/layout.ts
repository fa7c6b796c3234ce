/* Where a record's values belong, after whatever migrations have come since it was made. */

import type { Catalog, Column, ForeignKey, Table } from "../postgres/catalog/catalog.ts";
import { columnsNamed, findByName } from "../postgres/catalog/catalog.ts";
import type { Change } from "../postgres/change.ts";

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
export const noLongerGenerated = (table: Table, change: Change): { column: Column; expression: string }[] =>
  (change.generated ?? []).flatMap(({ name, number, expression }) => {
    const column = table.columns.find((each) =>
      isNumberedLike(table, change) ? each.number === number : each.name === name,
    );
    return column && !column.generated ? { column, expression } : [];
  });

/** The key has been added since the record was made, so no row was saved along it. */
export const isNewKey = (table: Table, change: Change, { child }: ForeignKey): boolean =>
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
