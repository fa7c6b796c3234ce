import type { Blocker } from "../../core/results.ts";
import { type Catalog, displayName, fullName, overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { type GroupSet, isDatabaseStep, type Rule } from "../rule.ts";
import { type Obstacle, obstaclesOf } from "./blockers.ts";
import { keysInto } from "./graph.ts";
import { below } from "./links.ts";

/** An obstacle as a user reads of it, with what would clear it. */
export async function blockerOf(
  tx: Transaction,
  groupSet: GroupSet,
  index: number,
  rows: number,
): Promise<Blocker> {
  const { rule } = groupSet;
  const obstacle = obstaclesOf(groupSet)[index];
  const { table = rule.table, link, kept, cause } = obstacle ?? {};
  const tables = obstacle && (await withToClear(rule.catalog.within(tx), groupSet, obstacle));
  return {
    rows,
    table: displayName(table),
    ...(link && { key: link.key?.name }),
    ...(kept?.words && { kept: kept.words }),
    ...(cause && { cause }),
    ...(tables && { with: tables }),
  };
}

const nameInWith = (table: Table): string => (table.name === "all" ? fullName(table) : displayName(table));

/** The whole `with` for the delete, with what it says already. Undefined where no `with` would follow the link. */
async function withToClear(
  catalog: Catalog,
  { rule, steps }: GroupSet,
  { link, cause }: Obstacle,
): Promise<string[] | undefined> {
  const step = steps.filter(isDatabaseStep).find(({ family }) => link && family?.links.includes(link));
  if (!link || !step?.family) return undefined;
  const { child, from } = link;
  if (!cause && (overlaps(child, from) || overlaps(child, rule.table))) return undefined;
  const { takesAll: withAll, alongWith: written = [] } = step;
  const next = withAll
    ? below(step.family.links, link).flatMap((each) => (each.owners ? [each.child] : []))
    : await restrictingBelow(catalog, rule, child);
  return [
    ...new Set([...(withAll ? ["all"] : []), ...written, nameInWith(child), ...next.map(nameInWith).sort()]),
  ];
}

/** The tables that would block in their turn, were `table` deleted from. */
async function restrictingBelow(
  catalog: Catalog,
  { graph, table: own }: Rule,
  table: Table,
): Promise<Table[]> {
  const [reached, restricting] = [new Set([table]), new Set<Table>()];
  for (const parent of reached) {
    const keys = keysInto(graph, parent).filter(({ onDelete }) => !onDelete.startsWith("set"));
    for (const child of await catalog.tables(keys.map((key) => key.child))) {
      if (overlaps(child, parent) || overlaps(child, own)) continue;
      reached.add(child);
      if (keys.some((key) => key.child === child.oid && key.onDelete === "restrict")) restricting.add(child);
    }
  }
  return [...restricting];
}
