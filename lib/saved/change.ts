import { namesIn } from "../policy/values/fragment.ts";
import type { Column, Table } from "../postgres/catalog/catalog.ts";
import { overlaps, overlapsOid } from "../postgres/catalog/catalog.ts";
import type { Change } from "../postgres/change.ts";
import type { Graph } from "../rule/family/graph.ts";
import { refersTo } from "../rule/family/links.ts";
import type { ResourceColumn } from "../rule/resources/columns.ts";
import { holderOf } from "../rule/resources/keys-named.ts";

export function changeTo(table: Table, kind: Change["kind"], columns: Column[]): Change {
  const names = columns.map(({ name }) => name);
  const source = { oid: table.oid, numbers: columns.map(({ number }) => number) };
  const change = { kind, schema: table.schema, table: table.name, columns: names, source };
  if (kind !== "delete") return change;
  const generated = table.columns
    .filter((each) => each.generated && !names.includes(each.name))
    .map(({ name, number, fullType, default: expression }) => ({
      name,
      number,
      type: fullType,
      expression: expression ?? "null",
      reads: columns
        .filter((each) => namesIn(expression ?? "").includes(each.name))
        .map(({ name, type, collation }) => ({ name, type, collation })),
    }));
  return { ...change, generated, referrers: table.referencedBy.map(({ child }) => child) };
}

/** A restore reads no policy file, so a record must say what its rows belong to. */
export function withDeclaredLinks({ declared }: Graph, change: Change): Change {
  const belongsTo = declared
    .filter(({ child }) => overlapsOid(child, change.source?.oid ?? ""))
    .map(({ parent, key: { childColumns, parentColumns, declared: link } }) => ({
      schema: parent.schema,
      table: parent.name,
      childColumns,
      parentColumns,
      where: link?.where,
    }));
  return belongsTo.length > 0 ? { ...change, belongsTo } : change;
}

/** An archive also needs what a restore can work out again: generated columns, and each value as it is printed. */
export const deletedColumns = (table: Table, isArchived: boolean): Column[] =>
  isArchived
    ? table.columns.map((each) => ({ ...each, asOutput: ["bpchar", "inet"].includes(each.baseType) }))
    : storedColumns(table);

export const storedColumns = (table: Table): Column[] => table.columns.filter(({ generated }) => !generated);

/**
 * What an update's record holds: the columns written, and enough to find the row, its children and its resources again.
 * It holds the whole row where there is no key, or where `mayBeRewritten` says that a trigger could write other columns too.
 */
export function updateOf(
  table: Table,
  written: string[],
  mayBeRewritten = false,
  resources: ResourceColumn[] = [],
): { change: Change; columns: Column[] } {
  const referred = table.referencedBy
    .filter((key) => refersTo(key, written))
    .flatMap((key) => key.parentColumns);
  // By these, an erasure tells whose the old values are, even when the row itself has gone.
  const links = table.columns
    .filter(({ name, generated }) => !generated && /(_id|[a-z]Id)$/.test(name))
    .map(({ name }) => name);
  const naming = resources
    .filter((source) => overlaps(holderOf(source), table))
    .map((source) => [source.written, source.writtenContainer].flatMap((each) => [each, ...namesIn(each)]))
    .filter((names) => written.some((each) => names.includes(each)));
  const wanted = [
    ...naming.flat(),
    ...table.key,
    ...written,
    ...referred,
    ...links,
    ...table.references.flatMap(({ childColumns }) => childColumns),
  ];
  const columns =
    table.key.length > 0 && !mayBeRewritten
      ? table.columns.filter(({ name }) => wanted.includes(name))
      : storedColumns(table);
  return { change: { ...changeTo(table, "update", columns), written }, columns };
}
