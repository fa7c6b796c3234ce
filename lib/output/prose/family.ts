import { relativesIn, rowsIn } from "../../core/family-tree.ts";
import { groupBy } from "../../core/lists.ts";
import type { Relative, ResourceCount } from "../../core/results.ts";
import { count, number, rows } from "./amounts.ts";

const EFFECTS: Record<Relative["effect"], string> = {
  delete: "deleted",
  update: "updated",
  "set null": "updated by ON DELETE SET NULL",
  "set default": "updated by ON DELETE SET DEFAULT",
};

const MOST_BRANCHES = 20;

const resourceText = ({ kind, count: total }: ResourceCount): string => count(total, kind.slice(0, -1));

export const outsideTexts = (resources: ResourceCount[]): string[] =>
  resources.map((each) => `${resourceText(each)} deleted ${each.waits ? "when the undo ends" : "for good"}`);

/** Each table stands under the one that its rows hang on. Of a large family, only the largest branches do. */
export function familyTexts(family: Relative[]): string[] {
  const every = relativesIn(family);
  // A branch is never smaller than one below it, and the sort is stable, so no relative is shown without its parent.
  const shown = new Set(every.toSorted((a, b) => rowsIn([b]) - rowsIn([a])).slice(0, MOST_BRANCHES));
  const namesakes = groupBy(every, ({ table }) => table);

  function text({ rows: total, table, effect, by, resources, below }: Relative): string {
    const link = by && (namesakes.get(table) ?? []).length > 1 ? `, by ${by}` : "";
    const unshown = rowsIn(below.filter((each) => !shown.has(each)));
    const named = resources.map((each) => `, with ${resourceText(each)}`).join("");
    return `${rows(total)} of ${table} ${EFFECTS[effect]}${link}${named}${unshown > 0 ? `, and ${number(unshown)} more below` : ""}`;
  }
  function branches(relatives: Relative[]): string[] {
    return relatives
      .filter((relative) => shown.has(relative))
      .flatMap((relative, index, { length }) => {
        const [fork, stem] = index < length - 1 ? ["├ ", "│ "] : ["└ ", "  "];
        return [fork + text(relative), ...branches(relative.below).map((line) => stem + line)];
      });
  }
  const tree = family
    .filter((each) => shown.has(each))
    .flatMap((each) => [text(each), ...branches(each.below)]);
  const tables = new Set(every.flatMap((each) => (each.rows > 0 ? each.table : []))).size;
  const total = `in all, ${rows(rowsIn(family))} of ${count(tables, "table")}, which --json lists`;
  return shown.size < every.length ? [...tree, total] : tree;
}
