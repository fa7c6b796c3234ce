import { Misfit } from "./binder.ts";
import type { Catalog, ForeignKey, Table } from "./catalog.ts";

/** A foreign key that points at rows which a delete removes. */
export interface Link {
  /** From 1. In SQL, 0 stands for the policy's own rows. */
  number: number;
  key: ForeignKey;
  /** The table being deleted from when the key comes into play. */
  from: Table;
  /** The table that the key names: `from`, or one of its ancestors or partitions. */
  parent: Table;
  child: Table;
  /** `with`: the engine deletes the children itself. */
  effect: ForeignKey["onDelete"] | "with";
}

/** Every key that deleting from `root` touches, directly or below a cascade. */
export interface Cascade {
  root: Table;
  links: Link[];
}

export const deletes = ({ effect }: Link): boolean => effect === "cascade" || effect === "with";

export const restricts = ({ effect }: Link): boolean => effect === "restrict";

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
        const link: Link = { number: links.length + 1, key, from, parent, child, effect };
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
      throw new Misfit(
        `"with" cannot tell whether "${link.key.name}" or "${rival.key.name}" says whose the rows of ` +
          `"${link.child.name}" are. Make that key ON DELETE CASCADE or RESTRICT.`,
      );
    }
    link.effect = "with";
    tables.add(link.child);
    await follow();
  }
  return { root, links };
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
