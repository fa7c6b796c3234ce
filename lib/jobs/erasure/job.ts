import { asFailure, type RetentionError } from "../../core/errors.ts";
import { mustStop } from "../../core/limits.ts";
import { addCounts } from "../../core/lists.ts";
import { ruleOf } from "../../engine/run/rules.ts";
import { FIRST_SIZING } from "../../engine/run/sizing.ts";
import type { RequestSlice } from "../../engine/sources/requests.ts";
import { type Attempt, doJob } from "../../engine/worker/job.ts";
import { newTally, type Tally } from "../../engine/worker/tally.ts";
import type { PolicyFile } from "../../policy/types.ts";
import { isLookup } from "../../policy/values/setting.ts";
import { DatabaseError, isCancellation, RowFault } from "../../postgres/client/errors.ts";
import { WHOLE_TABLE } from "../../rule/groups.ts";
import type { Rule } from "../../rule/rule.ts";
import { settleGroups } from "../../rule/settle.ts";
import { conclude } from "./conclude.ts";
import { findStrays, holdsOn, inSnapshot, look } from "./look.ts";
import { markTables, purge, trace } from "./purge.ts";
import type { ReceiptStatus } from "./receipt.ts";
import { addToReceipt, lockRequest, type Request } from "./requests.ts";
import { ruleForStrays, tracingOf } from "./rules.ts";
import type { Tracing } from "./trails.ts";
import { isKeyReused, markIfVacant } from "./vacancy.ts";

/** An application that goes on writing about the person must not keep the job for ever. The next run tries again. */
const MOST_ROUNDS = 3;

/** The job of one request: act, look, and again while that gets further. It never rejects. */
export async function doRequest(attempt: Attempt, slice: RequestSlice): Promise<Tally> {
  const { engine, run, policy, limits } = attempt;
  const { database, file } = engine;
  const request = { id: slice.request, key: slice.key };
  const tally = newTally(slice, FIRST_SIZING);
  try {
    const rule = await ruleOf(engine, run, policy);
    const tracing = await database.transaction((tx) => tracingOf(tx, file, rule, request));
    let status: ReceiptStatus | undefined;
    for (let round = 1, again = true; again; round++) {
      const { progress } = tally;
      const errors: string[] = [];
      try {
        errors.push(...(await switchedOff(attempt, tracing.rule)));
        if (errors.length === 0) await act(attempt, slice, tracing, tally);
      } catch (error) {
        fail(tally, attempt, error);
      }
      if (tally.stop && tally.stop !== "failed") break;
      errors.push(...errorsOf(tally).map((error) => causeOf(error, file)));
      status = await inSnapshot(database, async (tx) =>
        (await lockRequest(tx, request.id))
          ? conclude(tx, file, request, tracing, await look(tx, tracing), errors)
          : undefined,
      );
      const mayGain = errors.length === 0 && (round === 1 || tally.progress > progress);
      again = status === "incomplete" && mayGain && round < MOST_ROUNDS && !mustStop(limits);
    }
    // Not between the rounds: a row that comes back so soon is the application's doing, and still the person's.
    if (status !== "complete" && !mustStop(limits))
      await inSnapshot(database, (tx) => markIfVacant(tx, tracing));
  } catch (error) {
    fail(tally, attempt, error);
  }
  return tally;
}

function fail(tally: Tally, { limits }: Attempt, error: unknown): void {
  if (isCancellation(error) && mustStop(limits)) tally.stop = "stopped";
  else Object.assign(tally, { stop: "failed", error: asFailure(error) });
}

/** The other actions would cut the way to the rows and objects of one that is off, and no look could find them again. */
async function switchedOff({ engine, run }: Attempt, rule: Rule): Promise<string[]> {
  const switched = rule.steps.filter(({ action }) => isLookup(action.if));
  if (switched.length === 0) return [];
  const { groupSets, failures } = await settleGroups(engine.database, rule, run.now, [WHOLE_TABLE]);
  if (failures[0]) throw failures[0].error;
  return switched
    .filter((step) => !groupSets[0]?.steps.includes(step))
    .map(
      ({ path }) =>
        `actions[${path?.at(-1)}] is switched off by its lookup. The erasure waits until it is on.`,
    );
}

/** The person's row and family, then the rows that have outlived it, then our copies. */
async function act(attempt: Attempt, slice: RequestSlice, tracing: Tracing, tally: Tally): Promise<void> {
  const { database, file } = attempt.engine;
  const request: Request = { id: slice.request, key: slice.key };
  const isHeld = async (): Promise<boolean> =>
    (await database.transaction((tx) => holdsOn(tx, tracing))).length > 0;

  async function carryOut(rule: Rule): Promise<void> {
    const done = await doJob(
      { ...attempt, rule, onBatch: (tx, counts) => addToReceipt(tx, request.id, counts) },
      slice,
    );
    Object.assign(tally, {
      rows: tally.rows + done.rows,
      progress: tally.progress + done.progress,
      counts: addCounts(tally.counts, done.counts),
      // A gate or a kept row that ends the engine's job early does not end the request's.
      stop: done.stop === "done" ? undefined : done.stop,
      error: done.error,
    });
    for (const { error } of done.failedRows.values())
      tally.failedRows.set(error.message, { error, row: { key: request.key, group: [] } });
    for (const [group, failure] of done.failedGroups) tally.failedGroups.set(group, failure);
  }

  if ((await database.transaction((tx) => isKeyReused(tx, tracing))) || (await isHeld())) return;
  await database.transaction((tx) => markTables(tx, tracing));
  await carryOut(tracing.rule);
  if (tally.stop || (await isHeld())) return;

  const { searches } = await database.transaction((tx) => trace(tx, tracing));
  for (const { trail } of await database.transaction((tx) => findStrays(tx, tracing))) {
    const rule = await database.transaction((tx) => ruleForStrays(tx, file, request, tracing, trail));
    if (rule && !tally.stop) await carryOut(rule);
  }
  for (const search of tally.stop ? [] : searches) {
    tally.progress += await database.transaction(async (tx) => {
      const copies = await purge(tx, tracing, search);
      await addToReceipt(tx, request.id, { copies });
      return copies;
    });
  }
}

const errorsOf = ({ error, failedRows, failedGroups }: Tally): RetentionError[] => [
  ...(error ? [error] : []),
  ...[...failedRows.values(), ...failedGroups.values()].map((failure) => failure.error),
];

const NAMED = /"(?:[^"\\]|\\.)*"|\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b/g;

/** A store's error names the object or the face, and a receipt may hold no value of the person. */
function causeOf(error: RetentionError, { document }: PolicyFile): string {
  if (error instanceof DatabaseError || error instanceof RowFault) return error.message;
  const written = JSON.stringify(document);
  return error.message.replace(NAMED, (named) => (written.includes(named) ? named : "…"));
}
