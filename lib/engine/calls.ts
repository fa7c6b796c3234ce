import { chunks, groupBy, sum } from "../lists.ts";
import { RetentionError } from "../policy/errors.ts";
import { stillMatching } from "../postgres/batch.ts";
import type { Cohort } from "../postgres/cohort.ts";
import type { Transaction } from "../postgres/database.ts";
import { asFailure } from "../postgres/failure.ts";
import { type Reference, readReferences, resourceId } from "../postgres/references.ts";
import { type Row, relocate } from "../postgres/rows.ts";
import { type ExternalStep, isExternalStep } from "../postgres/rule.ts";
import { failRows } from "./isolate.ts";
import { type Item, serviceOf } from "./services.ts";
import type { Work } from "./work.ts";

export type Naming = Reference & { step: ExternalStep };

/** Something that a row names, as the items that a call deletes. An empty folder has none. */
export interface Target extends Naming {
  items: Item[];
}

/** A row, and all or some of what it names. */
export interface Errand {
  row: Row;
  /** All that it named when the calls were planned. */
  named: string;
  targets: Target[];
}

/** What one transaction does. A row too large for one has several rounds, each with that row alone. */
export interface Round {
  errands: Errand[];
  isFirst: boolean;
  isLast: boolean;
}

/** Rows stay locked during all the calls of a round, each of which may take ten seconds. */
const MOST_CALLS = 4;

/** By each row's key. */
export async function readNamings(
  tx: Transaction,
  { steps }: Cohort,
  rows: Row[],
): Promise<Map<string, Naming[]>> {
  const namings = new Map(rows.map(({ key }): [string, Naming[]] => [key, []]));
  for (const step of steps.filter(isExternalStep)) {
    for (const { row, ...reference } of await readReferences(tx, step, rows)) {
      namings.get(row.key)?.push({ ...reference, step });
    }
  }
  return namings;
}

export const summaryOf = (namings: Naming[] = []): string => namings.map(resourceId).join();

/** Reads what the rows name, lists folders and versions, and packs it into rounds. Holds no lock. */
export async function planRounds(work: Work, cohort: Cohort, candidates: Row[]): Promise<Round[]> {
  const { database, resources } = work.engine;
  const { rows, namings } = await database.transaction(async (tx) => {
    const rows = await stillMatching(tx, cohort, await relocate(tx, cohort.rule.table, candidates));
    return { rows, namings: await readNamings(tx, cohort, rows) };
  });

  const errands: Errand[] = [];
  for (const row of rows) {
    const own = namings.get(row.key) ?? [];
    try {
      const objection = own.map(objectionTo).find(Boolean);
      if (objection) throw new RetentionError("permanent", objection);
      const targets: Target[] = [];
      for (const each of own)
        targets.push({ ...each, items: await serviceOf(each.step).itemsOf(resources, each) });
      errands.push({ row, named: summaryOf(own), targets });
    } catch (error) {
      failRows(work, cohort, [row], asFailure(error));
    }
  }
  return pack(cohort, errands);
}

const objectionTo = (naming: Naming): string | undefined =>
  naming.isName ? serviceOf(naming.step).objection(naming) : "it gives JSON that is not a name";

/** Targets that can share a call, in the order of the actions. */
export const byCall = ({ steps }: Cohort, targets: Target[]): Target[][] =>
  [...groupBy(targets, ({ step, container }) => `${steps.indexOf(step)} ${container}`).values()].sort(
    ([a], [b]) => (a && b ? steps.indexOf(a.step) - steps.indexOf(b.step) : 0),
  );

/** All the calls of a row are made under one lock where they are few, so that it loses everything or nothing. */
function pack(cohort: Cohort, errands: Errand[]): Round[] {
  const rounds: Round[] = [];
  /** The last round of each kind, and the room that is left in each of its calls. */
  const open = new Map<string, { round: Round; room: number[] }>();
  for (const errand of errands) {
    const needs = byCall(cohort, errand.targets).flatMap((alike) => {
      const { step, container } = alike[0] ?? {};
      const items = sum(alike.map((target) => target.items.length));
      return step
        ? [{ alike, items, size: serviceOf(step).itemsPerCall, id: [cohort.steps.indexOf(step), container] }]
        : [];
    });
    if (sum(needs.map(({ items, size }) => Math.ceil(items / size))) > MOST_CALLS) {
      const parts = needs.flatMap(({ alike, size }) => inParts(alike, size));
      for (const [index, targets] of parts.entries()) {
        rounds.push({
          errands: [{ ...errand, targets }],
          isFirst: index === 0,
          isLast: index === parts.length - 1,
        });
      }
      continue;
    }
    const kind = JSON.stringify(needs.map(({ id }) => id));
    let last = open.get(kind);
    if (!last || needs.some(({ items }, index) => items > (last?.room[index] ?? 0))) {
      last = { round: { errands: [], isFirst: true, isLast: true }, room: needs.map(({ size }) => size) };
      open.set(kind, last);
      rounds.push(last.round);
    }
    last.round.errands.push(errand);
    last.room = last.room.map((room, index) => room - (needs[index]?.items ?? 0));
  }
  return rounds;
}

function inParts(targets: Target[], size: number): Target[][] {
  return chunks(
    targets.flatMap((target) => target.items.map((item) => ({ ...target, items: [item] }))),
    size,
  );
}
