import type { Catalog, ForeignKey, KeyAction, Table } from "../catalog/catalog.ts";
import { BindError } from "../rule/binder.ts";

/** A foreign key that points at rows which a statement deletes, or at values which it overwrites. */
export interface Link {
  /** From 1. In SQL, 0 stands for the policy's own rows. */
  number: number;
  key: ForeignKey;
  /** The table being changed when the key comes into play. */
  from: Table;
  /** The table that the key names: `from`, or one of its ancestors or partitions. */
  parent: Table;
  child: Table;
  on: "delete" | "update";
  /** `with`: the engine deletes the children itself. `follow`: they take the parent's new values. */
  effect: KeyAction | "with" | "follow";
}

/** Every key that deleting from `root` touches, directly or below a cascade. */
export interface Cascade {
  root: Table;
  /** Where the statement is an update: the columns that it writes. */
  written?: string[];
  links: Link[];
}

export const deletes = ({ effect }: Link): boolean => effect === "cascade" || effect === "with";

export const restricts = ({ effect }: Link): boolean => effect === "restrict";

/** The child's columns that the key writes. */
export function overwritten(link: Link): string[] {
  if (deletes(link) || restricts(link)) return [];
  return link.on === "delete" ? link.key.resetColumns : link.key.childColumns;
}

export const overlaps = (a: Table, b: Table): boolean =>
  a.oid === b.oid || a.descendants.includes(b.oid) || b.descendants.includes(a.oid);

/** The links by which the delete comes back to the policy's own table. */
export const reentries = ({ root, links }: Cascade): Link[] =>
  links.filter((link) => deletes(link) && overlaps(link.child, root));

export async function readCascade(
  catalog: Catalog,
  root: Table,
  alongWith: Table[],
  detached: ForeignKey[],
): Promise<Cascade> {
  const links: Link[] = [];
  const listed = (table: Table): boolean => alongWith.some((each) => overlaps(each, table));
  const tables = new Set([root]);
  const visited = new Set<Table>();

  async function follow(): Promise<void> {
    for (const from of tables) {
      if (visited.has(from)) continue;
      visited.add(from);
      for (const key of from.referencedBy.filter(
        (each) => each.onDelete !== "restrict" || !detached.includes(each),
      )) {
        const [parent, child] = [await catalog.table(key.parent), await catalog.table(key.child)];
        // A key from a listed table to itself, such as `duplicate_of`, can lead to another owner's rows.
        const isSideways = from !== root && overlaps(from, child);
        const effect = key.onDelete === "restrict" && listed(child) && !isSideways ? "with" : key.onDelete;
        const link: Link = { number: links.length + 1, key, from, parent, child, on: "delete", effect };
        links.push(link);
        if (deletes(link)) tables.add(child);
      }
    }
  }

  await follow();
  // A key that sets null marks a mention, not ownership: `with` follows it only for want of another.
  for (const link of links) {
    if (!listed(link.child) || links.some((other) => deletes(other) && other.child === link.child)) continue;
    const rival = links.find((other) => other !== link && other.child === link.child);
    if (rival) {
      throw new BindError(
        `"with" cannot tell whether "${link.key.name}" or "${rival.key.name}" says whose the rows of ` +
          `"${link.child.name}" are. Make that key ON DELETE CASCADE or RESTRICT.`,
      );
    }
    link.effect = "with";
    tables.add(link.child);
    await follow();
  }
  for (const link of [...links]) await followUpdates(catalog, links, link.child, overwritten(link));
  return { root, links };
}

/** The keys by which an update of these columns writes to other rows. */
export async function readOverwrites(catalog: Catalog, root: Table, written: string[]): Promise<Cascade> {
  const links: Link[] = [];
  await followUpdates(catalog, links, root, written);
  return { root, written, links };
}

async function followUpdates(catalog: Catalog, links: Link[], from: Table, written: string[]): Promise<void> {
  for (const key of from.referencedBy) {
    const isKnown = links.some((link) => link.on === "update" && link.key === key);
    if (isKnown || key.onUpdate === "restrict" || !refersTo(key, written)) continue;
    const [parent, child] = [await catalog.table(key.parent), await catalog.table(key.child)];
    const effect = key.onUpdate === "cascade" ? "follow" : key.onUpdate;
    links.push({ number: links.length + 1, key, from, parent, child, on: "update", effect });
    await followUpdates(catalog, links, child, key.childColumns);
  }
}

export const refersTo = (key: ForeignKey, columns: string[]): boolean =>
  key.parentColumns.some((name) => columns.includes(name));

/** The numbers of the links whose rows bring `link` into play. */
export function causesOf({ root, written = [], links }: Cascade, link: Link): number[] {
  const causes = links.filter(
    (each) =>
      each.child === link.from &&
      (link.on === "delete" ? deletes(each) : refersTo(link.key, overwritten(each))),
  );
  const isFirst = link.from === root && (link.on === "delete" || refersTo(link.key, written));
  return [...(isFirst ? [0] : []), ...causes.map(({ number }) => number)];
}

/** The deleting links that lead to any of `targets`. */
export function towards({ links }: Cascade, targets: Table[]): Link[] {
  const wanted = new Set(targets);
  const found = new Set<Link>();
  for (const table of wanted) {
    for (const link of links.filter((each) => deletes(each) && overlaps(each.child, table))) {
      found.add(link);
      wanted.add(link.from);
    }
  }
  return links.filter((link) => found.has(link));
}
