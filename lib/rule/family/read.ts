import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { groupBy } from "../../core/lists.ts";

import { namesIn } from "../../policy/values/fragment.ts";
import {
  displayName,
  type ForeignKey,
  isUniqueThroughout,
  overlaps,
  type Table,
} from "../../postgres/catalog/catalog.ts";
import { all, fragment, qualified } from "../../postgres/sql.ts";
import { BindError, type Binder } from "../binder.ts";
import { filtered, matching, mayMatchSeveral, pairsOf, reversed } from "../pairs.ts";
import type { Join, Pair } from "../rule.ts";
import { keysInto, notRetained } from "./graph.ts";
import { deletes, type Family, type Link, numbersOf, refersTo } from "./links.ts";
import { readOwners } from "./owners.ts";

/* Works out a step's family from the graph. */

/** Leaves each step room for its links' numbers. */
const LINKS_PER_STAGE = 100_000;

/** Links whose causes are not known yet. */
interface Draft {
  binder: Binder;
  stage: number;
  links: Link[];
}

function add({ links, stage }: Draft, link: Omit<Link, "number" | "stage" | "causes">): Link {
  const added = { ...link, stage, number: stage * LINKS_PER_STAGE + links.length + 1, causes: [] };
  links.push(added);
  return added;
}

async function addKey(
  draft: Draft,
  from: Table,
  key: ForeignKey,
  rest: Pick<Link, "on" | "effect" | "writes">,
): Promise<Link> {
  const { catalog } = draft.binder;
  const [parent, child] = [await catalog.table(key.parent), await catalog.table(key.child)];
  const where = key.declared?.where ? fragment(key.declared.where) : undefined;
  const spared = key.declared && notRetained(draft.binder.graph, child);
  const filter = spared ? all([where, spared]) : where;
  const filterNames = namesIn(key.declared?.where ?? "");
  return add(draft, { key, from, parent, child, pairs: pairsOf(key), filter, filterNames, ...rest });
}

const addRelated = (
  draft: Draft,
  { own, table, pairs, filter, ownFilter, filterNames, isShareable }: Join,
  rest: Pick<Link, "on" | "effect" | "writes">,
): Link =>
  add(draft, {
    from: own,
    parent: own,
    child: table,
    pairs,
    filter,
    parentFilter: ownFilter,
    filterNames,
    isShareable,
    ...rest,
  });

/** A delete's `with`. */
export interface AlongWith {
  all: boolean;
  tables: Table[];
}

/** Rows that the family refers to, such as a blob, and that go with the last row to do so. `join` leads from those rows. */
export interface Referred {
  join: Join;
  alongWith: AlongWith;
}

/** Its dependants go with it. Any other row that refers to it, and that the same link does not take, makes it stay. */
async function addReferred(draft: Draft, family: Set<Table>, { join, alongWith }: Referred): Promise<void> {
  const { catalog, graph } = draft.binder;
  const { own, table } = join;
  if (!family.has(own))
    throw new BindError(
      `rows of "${displayName(own)}" refer to those of "${displayName(table)}", and no delete takes them. Add them to its with.`,
    );

  const [referrers, unreferred]: [Pair[][], SQL[]] = [[join.pairs], []];
  for (const key of keysInto(graph, table).filter(
    (each) => each.name !== join.key?.name || each.child !== join.key.child,
  )) {
    const child = await catalog.table(key.child);
    const isDependant =
      !family.has(child) && (key.onDelete === "cascade" || alongWith.all || alongWith.tables.includes(child));
    const rows = filtered(
      qualified(child),
      "_referrer",
      key.declared?.where ? fragment(key.declared.where) : undefined,
    );
    if (child === own) referrers.push(pairsOf(key).map(reversed));
    else if (!isDependant)
      unreferred.push(
        sql`not exists (select from ${rows} where ${matching(pairsOf(key), "_referrer", table.name)})`,
      );
  }
  const filter = unreferred.length > 0 ? all([join.filter, ...unreferred]) : join.filter;
  addRelated(
    draft,
    { ...join, filter, isShareable: true },
    { on: "delete", effect: "with", writes: [] },
  ).referrers = referrers;
  family.add(table);
}

/** What deleting the policy's row reaches, or with `related`, deleting those rows. */
export async function readDeleted(
  binder: Binder,
  stage: number,
  alongWith: AlongWith,
  related?: Join,
  referred: Referred[] = [],
): Promise<Family> {
  const root = binder.table;
  const draft: Draft = { binder, stage, links: [] };
  const { links } = draft;
  if (related) addRelated(draft, related, { on: "delete", effect: "with", writes: [] });
  const first = related?.table ?? root;
  let along = alongWith;
  const listed = (table: Table): boolean => along.tables.some((each) => overlaps(each, table));
  const [tables, visited] = [new Set([first]), new Set<Table>()];

  function effectOf({ from, child, effect }: Link): Link["effect"] {
    if (effect !== "restrict" && effect !== "cascade") return effect;
    // Another row of the policy's table goes only in its own right, unless `with` says otherwise. An erasure takes none.
    if (overlaps(child, root) && (binder.policy.onRequest || !listed(child))) return "restrict";
    if (along.all) return effect === "restrict" ? "with" : effect;
    // A key from a listed table to itself, such as `duplicate_of`, can lead to another owner's rows.
    const isSideways = from !== first && overlaps(from, child);
    return effect === "restrict" && listed(child) && !isSideways ? "with" : effect;
  }
  async function follow(): Promise<void> {
    for (const from of tables) {
      if (visited.has(from)) continue;
      visited.add(from);
      for (const key of keysInto(binder.graph, from)) {
        const writes = key.onDelete.startsWith("set") ? key.resetColumns : [];
        const link = await addKey(draft, from, key, { on: "delete", effect: key.onDelete, writes });
        link.effect = effectOf(link);
        if (!deletes(link)) continue;
        tables.add(link.child);
        if (key.declared)
          link.isShareable =
            mayMatchSeveral(link.child, link.pairs) || !isUniqueThroughout(link.parent, key.parentColumns);
        if (link.effect === "with" && !listed(link.child)) link.owners = await readOwners(binder, link);
      }
    }
  }

  await follow();
  // A key that sets null marks a reference, not ownership: `with` follows it only for want of another.
  for (const link of links) {
    if (!listed(link.child) || links.some((other) => deletes(other) && other.child === link.child)) continue;
    const rival = links.find((other) => other !== link && other.child === link.child);
    if (rival) {
      throw new BindError(
        `"with" cannot tell whether "${link.key?.name}" or "${rival.key?.name}" says whose the rows of ` +
          `"${link.child.name}" are. Make that key ON DELETE CASCADE or RESTRICT.`,
      );
    }
    Object.assign(link, { effect: "with", writes: [] });
    tables.add(link.child);
    await follow();
  }
  for (const each of referred) {
    await addReferred(draft, tables, each);
    along = each.alongWith;
    await follow();
  }

  for (const link of [...links]) await followUpdates(draft, link.child, link.writes);
  return withCauses(root, links, (link) => !related && link.on === "delete");
}

/** What an update of these columns reaches: of the policy's row, or of the related rows that are `pending`. */
export async function readWritten(
  binder: Binder,
  stage: number,
  writes: string[],
  related?: Join,
): Promise<Family> {
  const draft: Draft = { binder, stage, links: [] };
  if (related) addRelated(draft, related, { on: "update", effect: "write", writes });
  await followUpdates(draft, related?.table ?? binder.table, writes);
  return withCauses(
    binder.table,
    draft.links,
    ({ key }) => !related && key !== undefined && refersTo(key, writes),
  );
}

async function followUpdates(draft: Draft, from: Table, written: string[]): Promise<void> {
  for (const key of from.referencedBy) {
    const isKnown = draft.links.some((link) => link.on === "update" && link.key === key);
    if (isKnown || key.onUpdate === "restrict" || !refersTo(key, written)) continue;
    const effect = key.onUpdate === "cascade" ? "follow" : key.onUpdate;
    const { child } = await addKey(draft, from, key, { on: "update", effect, writes: key.childColumns });
    await followUpdates(draft, child, key.childColumns);
  }
}

/** `followsRoot` says whether what happens to the policy's own row brings a key on its table into play. */
function withCauses(root: Table, links: Link[], followsRoot: (link: Link) => boolean): Family {
  const into = groupBy(links, ({ child }) => child.oid);
  function causesOf(link: Link): number[] {
    const { key, from, on } = link;
    if (!key && !link.referrers) return [0];
    const causes = (into.get(from.oid) ?? []).filter((each) =>
      on === "delete" || !key ? deletes(each) : refersTo(key, each.writes),
    );
    return [...(from === root && followsRoot(link) ? [0] : []), ...numbersOf(causes)];
  }
  return { root, links: links.map((link) => ({ ...link, causes: causesOf(link) })) };
}
