import { sql } from "drizzle-orm";
import { describeKeep } from "../../policy/describe.ts";
import type { TableFacts } from "../../policy/types.ts";
import { displayName, type ForeignKey, kindOfType } from "../../postgres/catalog/catalog.ts";
import { aliased, fragment } from "../../postgres/sql.ts";
import { type Binder, bindAction, compiles, findColumn, findTable } from "../binder.ts";
import { requireWholeKey } from "../join.ts";
import { bindKeep } from "../keep.ts";
import { columnSide, matching, pairsOf, specialTest } from "../pairs.ts";
import type { Graph } from "./graph.ts";
import { holdsBelow } from "./holds.ts";

/** Resolves the file's `tables` into `binder.graph`. A mistake in any stops every policy, since it may bear on each. */
export async function bindTables(binder: Omit<Binder, "table">): Promise<void> {
  const { catalog, file, graph, part } = binder;
  const found: [TableFacts, Binder][] = [];
  for (const facts of file.tables) {
    const table = await part(["tables", facts.name], () => findTable(catalog, facts.name));
    // What the role may not read matters only to a policy that reaches it, and is reported there.
    if (table) found.push([facts, { ...binder, table, denied: () => {} }]);
  }

  // Links come first, because a keep rule may join by one.
  for (const [{ name, belongsTo, unrelated, derived }, own] of found) {
    if (derived) graph.derived.push(own.table);
    for (const [index, wanted] of unrelated.entries()) {
      await part(["tables", name, "unrelated", index], () =>
        graph.unrelated.push(
          ...(wanted === "all" ? own.table.columns : [findColumn(own.table, wanted)]).map((each) => ({
            table: own.table,
            column: each.name,
          })),
        ),
      );
    }
    for (const [index, link] of belongsTo.entries()) {
      await part(["tables", name, "belongsTo", index], async () =>
        graph.declared.push(await bindLink(own, link)),
      );
    }
  }
  for (const [{ name, keep, resources }, own] of found) {
    for (const [index, each] of keep.entries()) {
      const path = ["tables", name, "keep", index];
      await part(path, async () => {
        const rule = await bindKeep(own, each);
        const words = each.reason ?? describeKeep(each);
        if (rule.kind === "newest") return;
        for (const held of [{ table: own.table, rule }, ...(each.family ? await holdsBelow(own, rule) : [])])
          graph.keeps.push({ ...held, words, source: { written: each, path } });
      });
    }
    for (const [index, action] of resources.entries()) {
      const path = ["tables", name, "resources", index];
      await part(path, async () => {
        await bindAction(own, action);
        graph.resources.push({ table: own.table, action, path });
      });
    }
  }
}

async function bindLink(
  binder: Binder,
  { table, join, where }: TableFacts["belongsTo"][number],
): Promise<Graph["declared"][number]> {
  const [child, parent] = [binder.table, await findTable(binder.catalog, table)];
  const pairs = Object.entries(join).map(
    ([ours, theirs]) => [findColumn(child, ours), findColumn(parent, theirs)] as const,
  );
  if (where) await compiles(binder, aliased(child), fragment(where));
  requireWholeKey(
    parent,
    child,
    pairs.map(([theirs, ours]) => ({ theirs: theirs.name, ours: ours.name })),
  );
  const childColumns = pairs.map(([{ name }]) => name);
  const key: ForeignKey = {
    name: `belongsTo ${displayName(parent)} (${childColumns.join(", ")})`,
    child: child.oid,
    parent: parent.oid,
    childColumns,
    parentColumns: pairs.map(([, { name }]) => name),
    onDelete: "restrict",
    onUpdate: "restrict",
    resetColumns: [],
    enforced: false,
    temporal: false,
    declared: {
      where,
      casts: pairs.map(([ours, theirs]) => (kindOfType(ours) === kindOfType(theirs) ? undefined : ours.type)),
      tests: pairs.map(([ours, theirs]) => specialTest(columnSide(ours), columnSide(theirs))),
    },
  };
  const sides = sql`${aliased(parent, "_parent")}, ${aliased(child, "_child")}`;
  await compiles(binder, sides, matching(pairsOf(key), "_child", "_parent"), "the join does not compile");
  return { key, parent, child };
}
