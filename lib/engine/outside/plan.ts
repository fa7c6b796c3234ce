import type { SQL } from "drizzle-orm";
import { RetentionError } from "../../core/errors.ts";
import { groupBy, sum } from "../../core/lists.ts";
import type { Candidate } from "../../postgres/rows.ts";
import type { Named } from "../../rule/resources/references.ts";
import { objectionTo, resourceId } from "../../rule/resources/references.ts";
import type { Clients, Item } from "../../rule/resources/service.ts";
import type { GroupSet, OutsideStep } from "../../rule/rule.ts";
import { isOutsideStep } from "../../rule/rule.ts";
import type { Claim } from "../batch/claim.ts";
import type { SomeRows, Task, Turn } from "../task.ts";

/* Works out the calls for some rows. All the calls of a row are made under one lock, so that it loses everything or nothing. */

/** Something that a row names, as the items that a call deletes. An empty folder has none. */
export interface Target extends Named {
  items: Item[];
}

/** A row, and what it names. */
export interface RowTargets {
  row: Candidate;
  /** All that it named when the calls were planned. */
  named: string;
  targets: Target[];
}

/** The stored list of all that one large row names. Most of it has been deleted by the time the row itself goes. */
export interface Ledger {
  isDue(step: OutsideStep): SQL;
  /** In the transaction in which the row goes: how many resources are spared, or else the task for those that are due again. */
  close(turn: Turn, going: Claim): Promise<number | Task>;
  /** Follows once the row has gone. */
  forget(turn: Turn, gone: Claim): Promise<void>;
  /** The task that lists what is still due, where that is too much again. */
  relist: Task;
}

export interface Calling extends SomeRows {
  groupSet: GroupSet;
  ledger?: Ledger;
}

/** Rows stay locked during all the calls of a batch, each of which may take ten seconds. */
const MOST_CALLS = 4;

/** Listing goes on for about so long before what it found is deleted, so that a deadline wastes little. */
export const LISTING_MS = 1_000;

export const summaryOf = (named: Named[] = []): string => named.map(resourceId).join();

export async function targetsOf(clients: Clients, named: Named[]): Promise<Target[]> {
  for (const each of named) {
    const objection = objectionTo(each);
    if (objection) throw new RetentionError("permanent", objection);
  }
  const targets: Target[] = [];
  for (const each of named)
    targets.push({ ...each, items: (await each.step.service.list?.(clients, each)) ?? [{ key: each.name }] });
  return targets;
}

/** Targets that can share a call, in the order of the actions. The `resources` of all tables share one for each bucket. */
export function byCall(
  { steps }: GroupSet,
  targets: Target[],
): { step: OutsideStep; container: string; targets: Target[] }[] {
  const outside = steps.filter(isOutsideStep);
  const callerOf = (step: OutsideStep): OutsideStep =>
    outside.find(({ below, store }) => step.below && below && store === step.store) ?? step;
  const byStep = groupBy(targets, ({ step }) => String(outside.indexOf(callerOf(step))));
  return outside.flatMap((step, index) =>
    [...groupBy(byStep.get(String(index)) ?? [], ({ container }) => container)].map(([container, alike]) => ({
      step,
      container,
      targets: alike,
    })),
  );
}

/** Packs rows into batches that fill their calls. `large` are the rows that need too many calls for one batch. */
export function pack(
  groupSet: GroupSet,
  planned: RowTargets[],
): { batches: RowTargets[][]; large: RowTargets[] } {
  const [batches, large]: [RowTargets[][], RowTargets[]] = [[], []];
  /** The last batch for each combination of calls, and the room that is left in each of those. */
  const open = new Map<string, { batch: RowTargets[]; room: number[] }>();
  for (const each of planned) {
    const needs = byCall(groupSet, each.targets).map(({ step, container, targets }) => ({
      id: [groupSet.steps.indexOf(step), container],
      size: step.service.itemsPerCall,
      items: sum(targets.map(({ items }) => items.length)),
    }));
    if (sum(needs.map(({ items, size }) => Math.ceil(items / size))) > MOST_CALLS) {
      large.push(each);
      continue;
    }
    const kind = JSON.stringify(needs.map(({ id }) => id));
    let last = open.get(kind);
    if (!last || needs.some(({ items }, index) => items > (last?.room[index] ?? 0))) {
      last = { batch: [], room: needs.map(({ size }) => size) };
      open.set(kind, last);
      batches.push(last.batch);
    }
    last.batch.push(each);
    last.room = last.room.map((room, index) => room - (needs[index]?.items ?? 0));
  }
  return { batches, large };
}
