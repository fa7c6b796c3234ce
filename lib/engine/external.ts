import { setTimeout as sleep } from "node:timers/promises";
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
import { findShared, resourceId } from "../postgres/references.ts";
import { type Row, relocate } from "../postgres/rows.ts";
import { isExternalStep } from "../postgres/rule.ts";
import { bookTurn } from "../state/quotas.ts";
import type { ResourceCounts } from "../state/runs.ts";
import { type Call, namedBy, type Schedule, scheduleCalls } from "./calls.ts";
import { commitBatch } from "./commit.ts";
import { failRows, isolating } from "./isolate.ts";
import type { Deletion } from "./ports.ts";
import { serviceOf } from "./services.ts";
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
  const schedule = await scheduleCalls(work, stages.after, candidates.filter(isSound));
  const ownersOf = ({ parts }: Call): Row[] => [...new Set(parts.flatMap(({ target }) => target.owners))];
  const callsLeft = new Map<string, number>();
  for (const { key } of schedule.calls.flatMap(ownersOf)) callsLeft.set(key, (callsLeft.get(key) ?? 0) + 1);

  const uncalled = schedule.rows.filter(({ key }) => !callsLeft.has(key));
  for (const call of [undefined, ...schedule.calls]) {
    const owners = (call ? ownersOf(call) : uncalled).filter(isSound);
    if (owners.length === 0) continue;
    await checkpoint(work);
    await isolating(work, whole, owners, (rows) =>
      makeCall(work, stages, { ...schedule, callsLeft }, rows, call),
    );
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
      const pending = await stillMatching(tx, before, await relocate(tx, table, left));
      const { claimed, busy } = await claim(tx, before, pending, limit);
      await act(tx, before, claimed, { undo, limit });
      const moved = await relocate(tx, table, claimed);
      const unfinished = new Set((await stillMatching(tx, whole, moved)).map(({ key }) => key));
      left = await stillMatching(tx, before, moved);
      work.tally.busy += busy;
      return { counts: countRows(claimed.filter(({ key }) => !unfinished.has(key))) };
    });
  }
  work.tally.busy += left.length;
}

/** Locks and rechecks the rows, and keeps those that are ready and still name what the calls were planned for. */
async function claimReady(
  tx: Transaction,
  work: Work,
  stages: Stages,
  named: Schedule["named"],
  rows: Row[],
) {
  const { before, after } = stages;
  const { claimed, busy } = await claim(tx, after, await relocate(tx, after.rule.table, rows));
  const early = new Set(
    (before.steps.length > 0 ? await stillMatching(tx, before, claimed) : []).map(({ key }) => key),
  );
  const namedNow = await namedBy(tx, after, claimed);
  const ready = claimed.filter(({ key }) => !early.has(key) && namedNow.get(key) === named.get(key));
  work.tally.busy += busy + claimed.length - ready.length;
  return ready;
}

/** Rolls the database actions back to their savepoint, where not every row is finished. */
class Unfinished extends Error {}

async function makeCall(
  work: Work,
  stages: Stages,
  { named, callsLeft }: Schedule & { callsLeft: Map<string, number> },
  rows: Row[],
  call: Call | undefined,
): Promise<void> {
  const { after } = stages;
  if (call && serviceOf(call.step).isRationed) await waitForTurn(work);
  let served: ClaimedRow[] = [];

  await commitBatch(work, async (tx, undo) => {
    const claimed = await claimReady(tx, work, stages, named, rows);
    const { ready, parts, spared } = await spare(tx, work, stages.whole, claimed, call);
    const resources: ResourceCounts = { deleted: 0, gone: 0, spared };
    let finished: ClaimedRow[] = [];
    try {
      // The database actions run ahead of every call, so that a row which cannot be finished loses nothing.
      await tx.savepoint(async (trial) => {
        await act(trial, after, ready, { undo });
        await checkConstraints(trial);
        for (const [{ target }, deletion] of call ? await send(work, { ...call, parts }) : []) {
          if (deletion instanceof RetentionError) failRows(work, after, target.owners, deletion);
          else resources[deletion] += 1;
        }
        served = ready.filter(({ key }) => !work.tally.failedRows.has(key));
        finished = served.filter(({ key }) => (callsLeft.get(key) ?? 1) === 1);
        if (finished.length < ready.length) throw new Unfinished();
      });
    } catch (error) {
      if (!(error instanceof Unfinished)) throw error;
      await act(tx, after, finished, { undo });
    }
    return { counts: countRows(finished), resources };
  });
  for (const { key } of served) callsLeft.set(key, (callsLeft.get(key) ?? 1) - 1);
}

/** Narrows a call to what the claimed rows name and no surviving row does. */
async function spare(
  tx: Transaction,
  work: Work,
  cohort: Cohort,
  claimed: ClaimedRow[],
  call: Call | undefined,
) {
  const ownedBy = (rows: Row[], parts: Call["parts"]): Call["parts"] => {
    const keys = new Set(rows.map(({ key }) => key));
    return parts.filter(({ target }) => target.owners.some(({ key }) => keys.has(key)));
  };
  const targets = [...new Set(ownedBy(claimed, call?.parts ?? []).map(({ target }) => target))];
  if (!call || targets.length === 0) return { ready: claimed, parts: [], spared: 0 };

  const { spared, undecided } = await findShared(tx, cohort, call.step, claimed, targets);
  const waiting = new Set(
    targets.flatMap((target) =>
      undecided.has(resourceId(target)) ? target.owners.map(({ key }) => key) : [],
    ),
  );
  const ready = claimed.filter(({ key }) => !waiting.has(key));
  work.tally.busy += claimed.length - ready.length;
  const parts = ownedBy(ready, call.parts).filter(({ target }) => !spared.has(resourceId(target)));
  return { ready, parts, spared: spared.size };
}

async function send(
  work: Work,
  { step, container, parts }: Call,
): Promise<[Call["parts"][number], Deletion][]> {
  const items = parts.flatMap(({ item }) => (item ? [item] : []));
  const deletions: Deletion[] =
    items.length === 0
      ? []
      : await serviceOf(step)
          .call(work.engine.resources, container, items)
          .catch((thrown: unknown) => {
            const error = asFailure(thrown);
            if (items.length > 1 && MALFORMED.includes(error.code ?? "")) throw new RowFault(error.message);
            return items.map(() => error);
          });
  const answers = new Map(items.map((item, index) => [item, deletions[index]]));
  const unanswered = new RetentionError("transient", "AWS gave no answer for it");
  return parts.map((part) => [part, part.item ? (answers.get(part.item) ?? unanswered) : "gone"]);
}

/** Outside the transaction, so that no row stays locked meanwhile. */
async function waitForTurn({ engine }: Work): Promise<void> {
  const spacingMs = (QUOTA_MARGIN * 1000) / engine.file.rekognition.callsPerSecond;
  await sleep(await engine.database.transaction((tx) => bookTurn(tx, "rekognition", spacingMs)));
}
