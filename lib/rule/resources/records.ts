import { type SQL, sql } from "drizzle-orm";
import type { Table } from "../../postgres/catalog/catalog.ts";
import { hasKeyIn, keyOf } from "../../postgres/rows.ts";
import { image, texts } from "../../postgres/sql.ts";
import { findColumn } from "../binder.ts";

/*
 * A record is a row as the name of a resource: JSON, of what tells it from other rows and of its values. So it is
 * listed, paged and tested again as any name is, and a row whose values have changed is a new resource.
 */

type Parts = [key: string, values: Record<string, string | null>];

/** Of the key's columns and the `wanted` ones. */
export function recordOf(table: Table, alias: string, wanted: string[]): { value: SQL; written: string } {
  const columns = [...new Set([...table.key, ...wanted].map((name) => findColumn(table, name)))];
  const names = columns.map(({ name }) => name);
  return {
    value: sql`json_build_array(${keyOf(table, alias)}, json_object(${texts(names)}, ${image(alias, columns)}))`,
    written: names.map((name) => `"${name.replaceAll('"', '""')}"`).join(", "),
  };
}

const partsOf = (record: string): Parts => JSON.parse(record);

export const valuesIn = (record: string): Parts[1] => partsOf(record)[1];

/** True of the rows that the records were made from, in a form that the key's index serves. */
export const isRowOf = (table: Table, alias: string, records: string[]): SQL =>
  hasKeyIn(
    table,
    records.map((record) => partsOf(record)[0]),
    alias,
  );
