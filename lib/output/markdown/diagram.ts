import { groupBy } from "../../core/lists.ts";
import { printable } from "../../core/words.ts";
import { firstFew } from "../prose/amounts.ts";
import { fenced } from "./syntax.ts";

/** A table, and the one that its rows go with. */
export interface Branch {
  table: string;
  parent: string;
}

/* Beyond these, a diagram no longer fits a page at a size that can be read. */
const MOST_BOXES = 16;
const MOST_LEVELS = 3;
const MOST_NAMES = 6;

/** Mermaid reads a label as Markdown and as HTML, so all but the plainest characters are given by their numbers. */
const label = (line: string): string =>
  printable(line).replace(
    /[^\p{L}\p{N} ._]|(?<![\p{L}\p{N}])_|[._](?![\p{L}\p{N}])|^ /gu,
    (character) => `#${character.codePointAt(0)};`,
  );

/** A family as a tree. Its largest branches get boxes of their own, and the rest of each table's share one. */
export function familyDiagram(root: string, branches: Branch[]): string {
  const children = groupBy(branches, ({ parent }) => parent);
  const childrenOf = (table: string): string[] => (children.get(table) ?? []).map((each) => each.table);
  const withAllBelow = (table: string): string[] => [table, ...childrenOf(table).flatMap(withAllBelow)];

  const levels = new Map([[root, 0]]);
  for (const [table, level] of levels) for (const child of childrenOf(table)) levels.set(child, level + 1);
  const isSmall = branches.length < MOST_BOXES;
  // Each of these can bring a shared box with it.
  const boxed = new Set(
    branches
      .map(({ table }) => ({ table, size: withAllBelow(table).length, level: levels.get(table) ?? 0 }))
      .filter(({ size, level }) => (isSmall ? level <= MOST_LEVELS : size > 1 && level < MOST_LEVELS))
      .sort((a, b) => b.size - a.size)
      .slice(0, isSmall ? MOST_BOXES : MOST_BOXES / 2)
      .map(({ table }) => table),
  );

  const lines = ["flowchart LR"];
  function box(names: string[], from?: string): string {
    const id = `t${lines.length}`;
    lines.push(
      `  ${from ? `${from} --> ` : ""}${id}["${firstFew(names, MOST_NAMES).map(label).join("<br>")}"]`,
    );
    return id;
  }
  function draw(table: string, from?: string): void {
    const id = box([table], from);
    for (const child of childrenOf(table).filter((each) => boxed.has(each))) draw(child, id);
    const rest = childrenOf(table).filter((each) => !boxed.has(each));
    if (rest.length > 0) box(rest.flatMap(withAllBelow), id);
  }
  draw(root);
  return fenced("mermaid", lines.join("\n"));
}
