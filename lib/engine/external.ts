import { setTimeout as sleep } from "node:timers/promises";
import { chunks, groupBy } from "../lists.ts";
import { RetentionError } from "../policy/errors.ts";
import {
  act,
  type ClaimedRow,
  checkConstraints,
  claim,
  countRows,
  stillMatching,
} from "../postgres/batch.ts";
import type { Cohort } from "../postgres/cohort.ts";
import type { Transaction } from "../postgres/database.ts";
import { asFailure, RowFault } from "../postgres/failure.ts";
import { resourceId } from "../postgres/references.ts";
import { type Row, relocate } from "../postgres/rows.ts";
import { isExternalStep } from "../postgres/rule.ts";
import { findShared, type Sharing } from "../postgres/shared.ts";
import { bookTurn } from "../state/quotas.ts";
import type { ResourceCounts } from "../state/runs.ts";
import { byCall, type Errand, planRounds, type Round, readNamings, summaryOf, type Target } from "./calls.ts";
import { commitBatch } from "./commit.ts";
import { failRows, isolating } from "./isolate.ts";
import type { Deletion } from "./ports.ts";
import { type Item, serviceOf } from "./services.ts";
import { checkpoint, type Work } from "./work.ts";

const RELATED_ROWS_PER_BATCH = 2_000;
/** Ends the rounds should a trigger undo each of them. The row then counts as busy. */
const MOST_ROUNDS = 1_000;
/** Calls leave a little after their turn, by varying amounts, so turns are spaced wider than the quota. */
const QUOTA_MARGIN = 1.25;
/** One malformed name fails a whole call with these. */
const MALFORMED = ["InvalidParameterException", "ValidationException", "MalformedXML", "KeyTooLongError"];

/** A policy's actions, parted at the first that leaves the database. */
interface Stages {
  whole: Cohort;
  before: Cohort;
  after: Cohort;
}

/** What is deleted outside cannot be brought back, so each call comes last in its transaction. */
export async function actOutside(work: Work, whole: Cohort, candidates: Row[]): Promise<void> {
  const first = whole.steps.findIndex(isExternalStep);
  const border = whole.steps.slice(0, first).findLastIndex(({ action }) => action.kind !== "copy") + 1;
  const stages = {
    whole,
    before: { ...whole, steps: whole.steps.slice(0, border) },
    after: { ...whole, steps: whole.steps.slice(border) },
  };
  if (border > 0) await isolating(work, whole, candidates, (rows) => actBefore(work, stages, rows));

  const isSound = ({ key }: Row): boolean => !work.tally.failedRows.has(key);
  const interrupted = new Set<string>();
  for (const round of await planRounds(work, stages.after, candidates.filter(isSound))) {
    const rows = round.errands
      .map(({ row }) => row)
      .filter((row) => isSound(row) && !interrupted.has(row.key));
    if (rows.length === 0) continue;
    await checkpoint(work);
    for (const { key } of rows) interrupted.add(key);
    await isolating(work, whole, rows, async (some) => {
      for (const { key } of await makeCalls(work, stages, round, some)) interrupted.delete(key);
    });
  }
}

/** The actions listed before the first external one commit first, their related rows a batch at a time. */
async function actBefore(work: Work, { whole, before }: Stages, rows: Row[]): Promise<void> {
  const { table } = whole.rule;
  const copies = before.steps.some(({ action }) => action.kind === "copy");
  const limit = copies ? undefined : (work.pace.batchSize ?? RELATED_ROWS_PER_BATCH);
  let left = rows;
  for (let round = 0; left.length > 0 && round < MOST_ROUNDS; round++) {
    if (round > 0) await checkpoint(work);
    await commitBatch(work, async (tx, undo) => {
      const { claimed, busy } = await claim(tx, before, left, limit);
      const conflicts = await act(tx, before, claimed, { undo, limit });
      const moved = await relocate(tx, table, claimed);
      const unfinished = new Set((await stillMatching(tx, whole, moved)).map(({ key }) => key));
      left = await stillMatching(tx, before, moved);
      work.tally.busy += busy;
      return { counts: countRows(claimed.filter(({ key }) => !unfinished.has(key))), conflicts };
    });
  }
  work.tally.busy += left.length;
}

type Claimed = Errand & { row: ClaimedRow };

/** Returns the rows whose calls all succeeded. */
async function makeCalls(work: Work, stages: Stages, round: Round, rows: Row[]): Promise<Row[]> {
  const { after } = stages;
  const keys = new Set(rows.map(({ key }) => key));
  const errands = round.errands.filter(({ row }) => keys.has(row.key));
  for (const { step } of callsFor(
    after,
    errands.flatMap(({ targets }) => targets),
  )) {
    if (serviceOf(step).isRationed) await waitForTurn(work);
  }
  let served: ClaimedRow[] = [];

  await commitBatch(work, async (tx, undo) => {
    const { ready, spared } = await spare(
      tx,
      stages.whole,
      await claimReady(tx, work, stages, errands),
      work,
    );
    const resources: ResourceCounts = { deleted: 0, gone: 0, spared };
    const all = ready.map(({ row }) => row);
    // The database actions run ahead of the calls, so that a row which cannot be finished loses nothing.
    const conflicts = await tx.savepoint(async (trial) => {
      const met = round.isFirst || round.isLast ? await act(trial, after, all, { undo }) : 0;
      await checkConstraints(trial);
      await send(work, after, ready, resources);
      served = all.filter(({ key }) => !work.tally.failedRows.has(key));
      return round.isLast && served.length === all.length ? met : trial.rollback();
    });
    const finished = round.isLast ? served : [];
    return {
      counts: countRows(finished),
      resources,
      conflicts: conflicts ?? (await act(tx, after, finished, { undo })),
    };
  });
  return served;
}

/** Locks and rechecks the rows, and keeps those that are ready and still name what the calls were planned for. */
async function claimReady(
  tx: Transaction,
  work: Work,
  { before, after }: Stages,
  errands: Errand[],
): Promise<Claimed[]> {
  const byKey = new Map(errands.map((errand) => [errand.row.key, errand]));
  const { claimed, busy } = await claim(
    tx,
    after,
    errands.map(({ row }) => row),
  );
  const early = new Set(
    (before.steps.length > 0 ? await stillMatching(tx, before, claimed) : []).map(({ key }) => key),
  );
  const namings = await readNamings(tx, after, claimed);
  const ready = claimed.flatMap((row) => {
    const errand = byKey.get(row.key);
    return errand?.named === summaryOf(namings.get(row.key)) && !early.has(row.key)
      ? [{ ...errand, row }]
      : [];
  });
  work.tally.busy += busy + claimed.length - ready.length;
  return ready;
}

const itemId = ({ step, container }: Pick<Target, "step" | "container">, { key }: Item): string =>
  step.store + resourceId({ container, name: key });

/** Leaves out what a surviving row names. A row that must wait for that to be known is a survivor itself. */
async function spare(
  tx: Transaction,
  cohort: Cohort,
  claimed: Claimed[],
  work: Work,
): Promise<{ ready: Claimed[]; spared: number }> {
  const shared = new Map<string, Sharing>();
  for (const [store, targets] of groupBy(
    claimed.flatMap((errand) => errand.targets),
    ({ step }) => step.store,
  )) {
    const wanted = targets.flatMap(({ container, items }) =>
      items.map(({ key }) => ({ container, name: key })),
    );
    const found = await findShared(
      tx,
      cohort,
      store,
      claimed.map(({ row }) => row),
      wanted,
    );
    for (const [id, sharing] of found) shared.set(store + id, sharing);
  }
  const has = (target: Target, sharing: Sharing): boolean =>
    target.items.some((item) => shared.get(itemId(target, item)) === sharing);
  const decided = claimed.filter(({ targets }) => !targets.some((target) => has(target, "undecided")));
  work.tally.busy += claimed.length - decided.length;
  if (decided.length < claimed.length) return spare(tx, cohort, decided, work);

  const spared = new Set<string>();
  const narrow = (target: Target): Target[] => {
    // A folder that holds a surviving row's folder, or lies in one, stays whole.
    const items = has(target, "inside")
      ? []
      : target.items.filter((item) => !shared.has(itemId(target, item)));
    if (items.length < target.items.length) spared.add(target.step.store + resourceId(target));
    return items.length > 0 || target.items.length === 0 ? [{ ...target, items }] : [];
  };
  const ready = claimed.map((errand) => ({ ...errand, targets: errand.targets.flatMap(narrow) }));
  return { ready, spared: spared.size };
}

interface Call extends Pick<Target, "step" | "container"> {
  items: Item[];
}

const versionId = (target: Pick<Target, "step" | "container">, item: Item): string =>
  itemId(target, item) + (item.versionId ?? "");

function callsFor(cohort: Cohort, targets: Target[]): Call[] {
  return byCall(cohort, targets).flatMap((alike) => {
    const distinct = new Map(
      alike.flatMap((target) => target.items.map((item) => [versionId(target, item), item])),
    );
    return alike.slice(0, 1).flatMap(({ step, container }) =>
      chunks([...distinct.values()], serviceOf(step).itemsPerCall).map((items) => ({
        step,
        container,
        items,
      })),
    );
  });
}

/** Makes the calls in the order of the actions. Once a row has failed, nothing more that it names is deleted. */
async function send(work: Work, cohort: Cohort, errands: Claimed[], counts: ResourceCounts): Promise<void> {
  const owned = errands.flatMap(({ row, targets }) =>
    targets.flatMap((target) => target.items.map((item) => ({ id: versionId(target, item), row }))),
  );
  const owners = groupBy(owned, ({ id }) => id);
  const targets = errands.flatMap((errand) => errand.targets);
  counts.gone += targets.filter(({ items }) => items.length === 0).length;

  for (const call of callsFor(cohort, targets)) {
    const ownersOf = (item: Item): Row[] => owners.get(versionId(call, item))?.map(({ row }) => row) ?? [];
    const items = call.items.filter((item) =>
      ownersOf(item).every(({ key }) => !work.tally.failedRows.has(key)),
    );
    const deletions = items.length > 0 ? await answersTo(work, { ...call, items }) : [];
    for (const [index, item] of items.entries()) {
      const deletion = deletions[index] ?? new RetentionError("transient", "AWS gave no answer for it");
      if (deletion instanceof RetentionError) failRows(work, cohort, ownersOf(item), deletion);
      else counts[deletion] += 1;
    }
  }
}

function answersTo(work: Work, { step, container, items }: Call): Promise<Deletion[]> {
  return serviceOf(step)
    .call(work.engine.resources, container, items)
    .catch((thrown: unknown) => {
      const error = asFailure(thrown);
      if (items.length > 1 && MALFORMED.includes(error.code ?? "")) throw new RowFault(error.message);
      return items.map(() => error);
    });
}

/** Outside the transaction, so that no row stays locked meanwhile. */
async function waitForTurn({ engine }: Work): Promise<void> {
  const spacingMs = (QUOTA_MARGIN * 1000) / engine.file.rekognition.callsPerSecond;
  await sleep(await engine.database.transaction((tx) => bookTurn(tx, "rekognition", spacingMs)));
}
