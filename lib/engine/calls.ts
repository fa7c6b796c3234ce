import { chunks, groupBy } from "../lists.ts";
import { RetentionError } from "../policy/errors.ts";
import { stillMatching } from "../postgres/batch.ts";
import type { Cohort } from "../postgres/cohort.ts";
import type { Transaction } from "../postgres/database.ts";
import { asFailure } from "../postgres/failure.ts";
import { type Resource, readReferences, resourceId } from "../postgres/references.ts";
import { type Row, relocate } from "../postgres/rows.ts";
import { type ExternalStep, isExternalStep } from "../postgres/rule.ts";
import { failRows } from "./isolate.ts";
import { type Item, serviceOf } from "./services.ts";
import type { Work } from "./work.ts";

/** A resource, with the rows of the batch that name it. */
export interface Target extends Resource {
  owners: Row[];
}

/** One request to AWS. A target with no item, such as an empty folder, needs none. */
export interface Call {
  step: ExternalStep;
  container: string;
  parts: { target: Target; item?: Item }[];
}

export interface Schedule {
  /** The rows that still match. */
  rows: Row[];
  calls: Call[];
  /** What each row named when the calls were planned, by its key. */
  named: Map<string, string>;
}

type Naming = Resource & { row: Row; step: ExternalStep };

async function readNamings(tx: Transaction, { rule, steps }: Cohort, rows: Row[]): Promise<Naming[][]> {
  const namings: Naming[][] = [];
  for (const step of steps.filter(isExternalStep)) {
    namings.push((await readReferences(tx, rule, step, rows)).map((each) => ({ ...each, step })));
  }
  return namings;
}

const byRow = (namings: Naming[][]): Map<string, string> =>
  new Map(
    [...groupBy(namings.flat(), ({ row }) => row.key)].map(([key, own]) => [key, own.map(resourceId).join()]),
  );

/** What the rows name now, in a form to compare with `Schedule.named`. */
export async function namedBy(tx: Transaction, cohort: Cohort, rows: Row[]): Promise<Map<string, string>> {
  return byRow(await readNamings(tx, cohort, rows));
}

/** Reads what the rows name, lists folders and versions, and packs it into calls. Holds no lock. */
export async function scheduleCalls(work: Work, cohort: Cohort, candidates: Row[]): Promise<Schedule> {
  const { database, resources } = work.engine;
  const { rows, namings } = await database.transaction(async (tx) => {
    const rows = await stillMatching(tx, cohort, await relocate(tx, cohort.rule.table, candidates));
    return { rows, namings: await readNamings(tx, cohort, rows) };
  });
  for (const naming of namings.flat()) {
    const objection = serviceOf(naming.step).objection(naming);
    if (objection) failRows(work, cohort, [naming.row], new RetentionError("permanent", objection));
  }

  const calls: Call[] = [];
  for (const ofStep of namings) {
    const sound = ofStep.filter(({ row }) => !work.tally.failedRows.has(row.key));
    for (const [container, inContainer] of groupBy(sound, (naming) => naming.container)) {
      const step = inContainer[0]?.step;
      if (!step) continue;
      const service = serviceOf(step);
      const parts: Call["parts"] = [];
      for (const [name, same] of groupBy(inContainer, (naming) => naming.name)) {
        const target = { container, name, owners: same.map(({ row }) => row) };
        try {
          const items = await service.itemsOf(resources, target);
          for (const item of items.length > 0 ? items : [undefined]) parts.push({ target, item });
        } catch (error) {
          failRows(work, cohort, target.owners, asFailure(error));
        }
      }
      for (const chunk of chunks(parts, service.itemsPerCall)) calls.push({ step, container, parts: chunk });
    }
  }
  return { rows, calls, named: byRow(namings) };
}
