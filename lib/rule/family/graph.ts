import { type SQL, sql } from "drizzle-orm";
import type { Action, Keep, Path } from "../../policy/types.ts";
import { type ForeignKey, overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import { any, column, name, texts } from "../../postgres/sql.ts";
import type { Join, RowKeep } from "../rule.ts";

/** The catalog and the file's `tables` together. All that follows a link reads this. */
export interface Graph {
  /** The links that `belongsTo` declares, as keys that restrict and are not enforced. */
  declared: { key: ForeignKey; parent: Table; child: Table }[];
  /** `words` say why, or else which rows. A scoped run adds one that the file does not have. */
  keeps: (TableKeep & { words: string; source?: { written: Keep; path: Path } })[];
  resources: { table: Table; action: Action; path: Path }[];
  /** Columns that look like a link and are none. */
  unrelated: { table: Table; column: string }[];
  /** Tables that triggers maintain, and that hold nothing to restore or erase. */
  derived: Table[];
  /** The rows that an erasure keeps from its deletes, and the `retain` that says so, with its place among the actions. */
  retained: (TableKeep & { words: string; source?: { join: Join; index: number; below: Below[] } })[];
}

export const emptyGraph = (): Graph => ({
  declared: [],
  keeps: [],
  resources: [],
  unrelated: [],
  derived: [],
  retained: [],
});

/** A rule that keeps a table's rows from every policy. Its SQL has `table` in scope. */
export interface TableKeep {
  table: Table;
  rule: RowKeep;
}

export const keysInto = ({ declared }: Graph, table: Table): ForeignKey[] => [
  ...table.referencedBy,
  ...declared.filter(({ parent }) => overlaps(parent, table)).map(({ key }) => key),
];

export const keysFrom = ({ declared }: Graph, table: Table): ForeignKey[] => [
  ...table.references,
  ...declared.filter(({ child }) => overlaps(child, table)).map(({ key }) => key),
];

/**
 * A condition written for `home`, on the values of the row that is in scope as `alias`. A lookup by address would miss
 * the version that a concurrent update has just made.
 */
export const projected = (condition: SQL, home: Table, alias: string): SQL =>
  sql`(select ${condition} from (select ${name(alias)}.*) as ${name(home.name)})`;

/** A condition written for `home`, on a row of that table or of a partition or parent of it. */
function forRow(condition: SQL, home: Table, table: Table): SQL {
  if (home === table) return condition;
  const isMember = sql`${column(table.name, "tableoid")} = any(${texts([home.oid, ...home.descendants])}::oid[])`;
  return sql`(${isMember} and ${projected(condition, home, table.name)})`;
}

/** The rules of `tables` that apply to this table, or to a partition or parent of it, with the table in scope. */
export const keepsOn = (keeps: TableKeep[], table: Table): RowKeep[] =>
  keeps
    .filter((each) => overlaps(each.table, table))
    .map(({ rule, table: home }) =>
      home === table ? rule : { ...rule, free: undefined, condition: forRow(rule.condition, home, table) },
    );

export const anyKeeps = (rules: RowKeep[]): SQL =>
  any(rules.map(({ condition }) => sql`${condition} is true`));

/** With the table in scope. Undefined where none of its rows is retained. */
export function notRetained({ retained }: Graph, table: Table): SQL | undefined {
  const rules = keepsOn(retained, table);
  return rules.length > 0 ? sql`not ${anyKeeps(rules)}` : undefined;
}

/** Rows of a table that hang on some others. `when` is given the condition for those, and gives that for these. */
export interface Below {
  table: Table;
  when(condition: SQL): SQL;
}
