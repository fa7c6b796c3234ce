import { sql } from "drizzle-orm";
import type { Relation } from "../../policy/types.ts";
import { displayName, type ForeignKey, type Table } from "../catalog/catalog.ts";
import { aliased, all, column, joins } from "../sql.ts";
import { BindError, type Binder, compiles, findColumn, findTable } from "./binder.ts";
import type { Join } from "./rule.ts";

type Pairs = Join["pairs"];

export async function bindJoin(binder: Binder, relation: Relation): Promise<Join> {
  const own = binder.table;
  const table = await findTable(binder.catalog, relation.table);
  const keys = keysBetween(own, table);
  const pairs = relation.join ? statedPairs(own, table, relation.join) : onlyKey(own, table, keys);
  const alias = table.name === own.name ? "_related" : table.name;
  const within = (pair: Pairs[number]): boolean =>
    pairs.some(({ theirs, ours }) => theirs === pair.theirs && ours === pair.ours);
  const behind = keys.find((each) => each.pairs.every(within));
  const period = behind?.key.temporal ? behind.pairs.at(-1)?.theirs : undefined;
  const on = all(
    pairs.map(({ theirs, ours }) => joins(column(alias, theirs), column(own.name, ours), theirs === period)),
  );
  if (relation.join) {
    await compiles(binder, sql`${aliased(own)}, ${aliased(table, alias)}`, on, "the join does not compile");
  }
  return { table, alias, pairs, on, key: behind?.key };
}

function keysBetween(own: Table, related: Table): { key: ForeignKey; pairs: Pairs }[] {
  const shared = (ours: ForeignKey[], theirs: ForeignKey[]): ForeignKey[] =>
    ours.filter((key) => theirs.some(({ name, child }) => name === key.name && child === key.child));
  const zip = (theirs: string[], ours: string[]): Pairs =>
    theirs.map((name, index) => ({ theirs: name, ours: ours[index] ?? name }));
  return [
    ...shared(own.referencedBy, related.references).map((key) => ({
      key,
      pairs: zip(key.childColumns, key.parentColumns),
    })),
    ...shared(own.references, related.referencedBy).map((key) => ({
      key,
      pairs: zip(key.parentColumns, key.childColumns),
    })),
  ];
}

function statedPairs(own: Table, related: Table, join: Record<string, string>): Pairs {
  return Object.entries(join).map(([theirs, ours]) => ({
    theirs: findColumn(related, theirs).name,
    ours: findColumn(own, ours).name,
  }));
}

function onlyKey(own: Table, related: Table, keys: { pairs: Pairs }[]): Pairs {
  const spell = (pairs: Pairs): string =>
    `join: { ${pairs.map(({ theirs, ours }) => `${theirs}: ${ours}`).join(", ")} }`;
  const options = [...new Set(keys.map(({ pairs }) => spell(pairs)))];
  if (keys[0] && options.length === 1) return keys[0].pairs;
  const tables = `"${displayName(related)}" and "${displayName(own)}"`;
  throw new BindError(
    options.length === 0
      ? `no foreign key joins ${tables}. State the columns: join: { its_column: our_column }`
      : `${tables} can be joined in more than one way. Choose ${options.join(" or ")}`,
  );
}
