import { sql } from "drizzle-orm";
import type { Path, Warning } from "../policy/types.ts";
import { type Catalog, displayName, isIndexed, type Table } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { texts } from "../postgres/sql.ts";
import { areEqualities, columnsOn, mayMatchSeveral } from "../rule/pairs.ts";
import { isDatabaseStep, isOutsideStep, type Join, type Rule, relatedJoin } from "../rule/rule.ts";

interface Wanted {
  path: Path;
  table: Table;
  columns: string[];
  /** What follows from doing without. */
  cost: string;
  /** Whether a table, or one of its partitions, has an index that will do. Default: one on `columns`. */
  isServed?(table: Table): boolean;
}

export async function missingIndexes(tx: Transaction, catalog: Catalog, rule: Rule): Promise<Warning[]> {
  const warnings: Warning[] = [];
  for (const wanted of [...forFinding(rule), ...forKeys(rule), ...forJoins(rule), ...forResources(rule)]) {
    const { path, table, columns, cost } = wanted;
    const lacking = await lackingIn(catalog, wanted);
    if (lacking.length === 0) continue;
    // A partitioned table cannot be indexed concurrently. Its index adopts those of its partitions instead.
    const remedy = await createIndexes(tx, table.partitioned ? [...lacking, table] : lacking, columns);
    warnings.push({
      path,
      remedy,
      message: `"${displayName(table)}" has no index on (${columns.join(", ")}), so ${cost}.`,
      alike: {
        subject: `${displayName(table)} (${columns.join(", ")})`,
        summary: "indexes are missing, so their tables are read whole, again and again",
      },
    });
  }
  return warnings;
}

/** Counts a partial index too, whose condition is then taken to match the policy's. */
const leadsWith = (table: Table, column: string): boolean =>
  table.indexes.some(({ columns }) => columns[0] === column);

function forFinding({ policy, table, groupBy, age, at }: Rule): Wanted[] {
  const group = groupBy.map(({ name }) => name);
  const usesAge = policy.expire.after !== undefined || policy.expire.beyondNewest !== undefined;
  const times = [
    { path: ["age"], column: usesAge ? age?.column : undefined },
    { path: ["expire", "at"], column: at?.column },
  ].flatMap(({ path, column }) => (column && !group.includes(column) ? [{ path, column }] : []));
  if (times.length === 0) {
    const cost = "the whole table is read to find a group's rows";
    return group.length > 0 ? [{ path: ["groupBy"], table, columns: group, cost }] : [];
  }
  return times.map(({ path, column }) => ({
    path,
    table,
    columns: [...group, column],
    cost: "every run reads the whole table",
    isServed: (each) =>
      (group.length === 0 || isIndexed(each, group)) &&
      (isIndexed(each, [...group, column]) ||
        (policy.where ? leadsWith(each, column) : isIndexed(each, [column]))),
  }));
}

function forKeys({ steps }: Rule): Wanted[] {
  return steps.filter(isDatabaseStep).flatMap(({ path = [], family }) =>
    (family?.links ?? [])
      .filter(
        ({ effect, on, pairs, child }) =>
          effect !== "write" && on === "delete" && !mayMatchSeveral(child, pairs),
      )
      .map(({ key, pairs, child, parent }) => ({
        path,
        table: child,
        columns: pairs.map(({ theirs }) => theirs),
        cost:
          key && !key.declared
            ? `it is read whole for every row deleted from "${displayName(parent)}"`
            : "it is read whole for every batch",
        isServed: key?.declared?.where
          ? (each: Table) =>
              each.indexes.some(({ columns }) => columns.slice(0, 2).includes(key.childColumns[0] ?? ""))
          : undefined,
      })),
  );
}

function forJoins({ keep, steps, reads }: Rule): Wanted[] {
  function along(path: Path, join: Join | undefined): Wanted[] {
    if (!join) return [];
    const { table, pairs, through } = join;
    const stops = (through?.stops ?? []).flatMap((stop) => along(path, stop));
    const isPlain = areEqualities(through?.last.pairs ?? pairs);
    return [
      ...stops,
      ...(isPlain
        ? [{ path, table, columns: columnsOn("theirs", pairs), cost: "it is read whole for every batch" }]
        : []),
    ];
  }
  return [
    ...reads.flatMap((join) => along([], join)),
    ...keep.flatMap((each, index) =>
      (each.kind === "related" ? each.joins : []).flatMap((join) => along(["keep", index], join)),
    ),
    ...steps.flatMap((step) => along(step.path ?? [], relatedJoin(step))),
    ...steps
      .filter(isDatabaseStep)
      .flatMap(({ path = [], deletesRelated }) =>
        deletesRelated?.join.through ? along(path, deletesRelated.join) : [],
      ),
  ];
}

function forResources({ table, steps }: Rule): Wanted[] {
  return steps.flatMap((step) => {
    if (!isOutsideStep(step)) return [];
    return step.columns
      .filter(({ store, type, folders }) => store === step.store && !folders && !/^(_|json)/.test(type))
      .flatMap(({ column }) => column?.name ?? [])
      .map((column) => ({
        path: step.path ?? [],
        table: step.join?.table ?? step.below?.table ?? table,
        columns: [column],
        cost: "it is read whole to learn whether a surviving row names the same thing",
        isServed: (each: Table) => leadsWith(each, column),
      }));
  });
}

/** The tables that hold the rows and have no such index: the table itself, its partitions or its children. */
async function lackingIn(catalog: Catalog, wanted: Wanted): Promise<Table[]> {
  const { table, columns, isServed = (each) => isIndexed(each, columns) } = wanted;
  if (table.partitioned && isServed(table)) return [];
  const foreign = new Set(catalog.foreignTables.map(({ oid }) => oid));
  const family = [table, ...(await catalog.tables(table.descendants))];
  return family.filter((each) => !each.partitioned && !foreign.has(each.oid) && !isServed(each));
}

async function createIndexes(tx: Transaction, tables: Table[], columns: string[]): Promise<string> {
  const statements = await tx.rows<{ text: string }>(sql`
    select format('CREATE INDEX %sON %s.%I (%s);',
      case when relkind <> 'p' then 'CONCURRENTLY ' end, relnamespace::regnamespace, relname,
      array_to_string(array(select quote_ident(name) from unnest(${texts(columns)}) as name), ', ')) as text
    from pg_class
    where oid = any(${texts(tables.map(({ oid }) => oid))}::oid[])
    order by relkind = 'p', relname`);
  return statements.map(({ text }) => text).join("\n");
}
