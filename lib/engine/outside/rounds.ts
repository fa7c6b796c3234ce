import { asFailure, RetentionError } from "../../core/errors.ts";
import { chunks, groupBy } from "../../core/lists.ts";
import { divide, isTooLarge } from "../../jobs/large-row/large.ts";
import { type Candidate, rowSetByKey } from "../../postgres/rows.ts";
import { type Named, readNamed, resourceId } from "../../rule/resources/references.ts";
import type { Clients, Item } from "../../rule/resources/service.ts";
import { type GroupSet, isOutsideStep, type OutsideStep } from "../../rule/rule.ts";
import {
  failuresOf,
  type Outcome,
  type RowFailure,
  type Task,
  type TaskOf,
  type Turn,
} from "../worker/task.ts";
import { openLedger } from "./ledger.ts";

/** Something that a row names, as the items that a call deletes. An empty folder has none. */
export interface Target extends Named {
  items: Item[];
}

/** A row, and all or some of what it names. */
export interface RowTargets {
  row: Candidate;
  /** All that it named when the calls were planned. */
  named: string;
  targets: Target[];
}

/** What one transaction does. A row too large for one has several rounds, each with that row alone. */
export interface Round {
  rows: RowTargets[];
  isFirst: boolean;
}

/** Rows stay locked during all the calls of a round, each of which may take ten seconds. */
const MOST_CALLS = 4;
/** Listing goes on for about so long before what it found is deleted, so that a deadline wastes little. */
export const LISTING_MS = 1_000;

export const summaryOf = (named: Named[] = []): string => named.map(resourceId).join();

/** Reads what the rows name, lists folders and versions, and packs it into rounds. It takes no lock. */
export async function planCalls(turn: Turn, task: TaskOf<"plan">): Promise<Outcome> {
  const { engine, failed } = turn;
  const { groupSet, ledger } = task;
  const { table } = groupSet.rule;
  const rows = task.rows.filter(({ key }) => !failed.has(key));
  if (await isTooLarge(turn, groupSet, rows)) return divide(turn, groupSet, { ...task, rows });
  const named = await engine.database.transaction(
    (tx) => readNamed(tx, groupSet, rowSetByKey(table, rows), rows.length, ledger?.isDue),
    { revisits: true },
  );
  if (!named)
    return divide(turn, groupSet, { ...task, rows }, (row) => openLedger(turn, groupSet, row, ledger));

  const [planned, failedRows]: [RowTargets[], RowFailure[]] = [[], []];
  const until = Date.now() + LISTING_MS;
  for (const [index, row] of rows.entries()) {
    if (index > 0 && Date.now() > until) break;
    try {
      planned.push({
        row,
        named: summaryOf(named[index]),
        targets: await targetsOf(engine.memory.clients, named[index] ?? []),
      });
    } catch (error) {
      failedRows.push(...failuresOf(groupSet, [row], asFailure(error)));
    }
  }
  const calls = pack(groupSet, planned).map(
    (rounds): Task => ({
      kind: "calls",
      groupSet,
      rounds,
      ledger,
      rows: rounds[0]?.rows.map(({ row }) => row) ?? [],
    }),
  );
  const left = rows.slice(planned.length + failedRows.length);
  return { failedRows, next: left.length > 0 ? [...calls, { ...task, rows: left }] : calls };
}

export async function targetsOf(clients: Clients, named: Named[]): Promise<Target[]> {
  for (const each of named) {
    const objection = each.isName ? each.step.service.objection?.(each) : "it gives JSON that is not a name";
    if (objection) throw new RetentionError("permanent", objection);
  }
  const targets: Target[] = [];
  for (const each of named)
    targets.push({ ...each, items: (await each.step.service.list?.(clients, each)) ?? [{ key: each.name }] });
  return targets;
}

/** Targets that can share a call, in the order of the actions. */
export function byCall(
  { steps }: GroupSet,
  targets: Target[],
): { step: OutsideStep; container: string; targets: Target[] }[] {
  return steps.filter(isOutsideStep).flatMap((step) =>
    [
      ...groupBy(
        targets.filter((target) => target.step === step),
        ({ container }) => container,
      ),
    ].map(([container, alike]) => ({ step, container, targets: alike })),
  );
}

/** All the calls of a row are made under one lock where they are few, so that it loses everything or nothing. */
function pack(groupSet: GroupSet, planned: RowTargets[]): Round[][] {
  const packed: Round[][] = [];
  /** The last round of each kind, and the room that is left in each of its calls. */
  const open = new Map<string, { round: Round; room: number[] }>();
  for (const each of planned) {
    const needs = byCall(groupSet, each.targets).map(({ step, container, targets }) => ({
      id: [groupSet.steps.indexOf(step), container],
      size: step.service.itemsPerCall,
      items: targets.flatMap((target) => target.items.map((item) => ({ ...target, items: [item] }))),
    }));
    const calls = needs.flatMap(({ items, size }) => chunks(items, size));
    if (calls.length > MOST_CALLS) {
      packed.push(calls.map((targets, index) => ({ rows: [{ ...each, targets }], isFirst: index === 0 })));
      continue;
    }
    const kind = JSON.stringify(needs.map(({ id }) => id));
    let last = open.get(kind);
    if (!last || needs.some(({ items }, index) => items.length > (last?.room[index] ?? 0))) {
      last = { round: { rows: [], isFirst: true }, room: needs.map(({ size }) => size) };
      open.set(kind, last);
      packed.push([last.round]);
    }
    last.round.rows.push(each);
    last.room = last.room.map((room, index) => room - (needs[index]?.items.length ?? 0));
  }
  return packed;
}
