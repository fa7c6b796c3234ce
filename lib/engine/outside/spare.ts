import { groupBy } from "../../core/lists.ts";
import type { Claimed } from "../../rule/claimed.ts";
import { resourceId } from "../../rule/resources/references.ts";
import type { Item, Resource } from "../../rule/resources/service.ts";
import { findShared, type Sharing } from "../../rule/resources/survivors.ts";
import type { GroupSet } from "../../rule/rule.ts";
import { findDeferred, findUnmarked } from "../../saved/deferred.ts";
import type { Claim } from "../batch/claim.ts";
import type { RowTargets, Target } from "./plan.ts";

const itemId = ({ step, container }: Pick<Target, "step" | "container">, { key }: Item): string =>
  step.store + resourceId({ container, name: key });

/**
 * Leaves out what a surviving row names. A row that must wait for that to be known is left out too, and is then a
 * survivor itself.
 */
export async function spare(
  claimed: Claim,
  groupSet: GroupSet,
  rows: RowTargets[],
): Promise<{ ready: RowTargets[]; spared: number; isNamed(target: Target): boolean }> {
  const going = await claimed.only(rows.map(({ row }) => row.key));
  const members = new Set(going.members);
  const shared = new Map<string, Sharing>();
  for (const [store, targets] of groupBy(
    rows.flatMap((each) => each.targets),
    ({ step }) => step.store,
  )) {
    const wanted = targets.flatMap(({ container, items }) =>
      items.map(({ key }) => ({ container, name: key })),
    );
    for (const [id, sharing] of await findNamers(going, groupSet, store, wanted))
      shared.set(store + id, sharing);
  }
  const has = (target: Target, sharing: Sharing): boolean =>
    target.items.some((item) => shared.get(itemId(target, item)) === sharing);
  const decided = rows.filter(
    ({ row, targets }) => members.has(row.key) && !targets.some((target) => has(target, "undecided")),
  );
  if (decided.length < rows.length) return spare(claimed, groupSet, decided);

  const spared = new Set<string>();
  const narrow = (target: Target): Target[] => {
    // A folder that contains a surviving row's folder, or lies in one, stays whole.
    const items = has(target, "inside")
      ? []
      : target.items.filter((item) => (shared.get(itemId(target, item)) ?? "ours") === "ours");
    if (items.length < target.items.length) spared.add(target.step.store + resourceId(target));
    return items.length > 0 || target.items.length === 0 ? [{ ...target, items }] : [];
  };
  const ready = rows.map((each) => ({ ...each, targets: each.targets.flatMap(narrow) }));
  return {
    ready,
    spared: spared.size,
    isNamed: (target) => target.items.every((item) => shared.has(itemId(target, item))),
  };
}

/** Who else names each resource: a live row, or one that can be restored. Live rows come first, since one may be saved meanwhile. */
export async function findNamers(
  claimed: Pick<Claimed, "tx" | "rows">,
  groupSet: GroupSet,
  store: string,
  wanted: Resource[],
): Promise<Map<string, Sharing>> {
  const [live, marked] = await Promise.all([
    findShared(claimed, groupSet, store, wanted),
    findDeferred(claimed.tx, store, wanted),
  ]);
  const unmarked = await findUnmarked(claimed.tx, groupSet.rule, store, wanted);
  return new Map([...live, ...[...unmarked, ...marked].filter(([id]) => live.get(id) !== "inside")]);
}
