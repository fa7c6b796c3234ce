import { sql } from "drizzle-orm";
import type { RetentionError } from "../../core/errors.ts";
import { asFailure } from "../../core/errors.ts";
import { mustStop } from "../../core/limits.ts";
import { addCounts } from "../../core/lists.ts";
import type { ReceiptStatus } from "../../core/receipts.ts";
import type { Job, JobKind } from "../../engine/job.ts";
import { catching, work } from "../../engine/loop.ts";
import { takeSlice } from "../../engine/rows.ts";
import type { Source } from "../../engine/sources/source.ts";
import { findRows, ROWS_PER_SEARCH } from "../../engine/sources/source.ts";
import type { Tally } from "../../engine/tally.ts";
import { newTally } from "../../engine/tally.ts";
import type { Doing } from "../../engine/task.ts";
import { task } from "../../engine/task.ts";
import type { PolicyFile } from "../../policy/types.ts";
import { isLookup } from "../../policy/values/setting.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { DatabaseError, RowFault, troubleOf } from "../../postgres/client/errors.ts";
import type { Address } from "../../postgres/rows.ts";
import { addressOf, rowSetOf } from "../../postgres/rows.ts";
import { aliased, integer } from "../../postgres/sql.ts";
import { isAsked } from "../../rule/erasure/person.ts";
import { lockProtections } from "../../rule/family/locks.ts";
import { WHOLE_TABLE } from "../../rule/groups.ts";
import { matches } from "../../rule/predicate.ts";
import type { Rule } from "../../rule/rule.ts";
import { protections } from "../../rule/rule.ts";
import { settleGroups } from "../../rule/settle.ts";
import type { NewJob } from "../../state/jobs.ts";
import { inPieces } from "../large-row/index.ts";
import { conclude } from "./conclude.ts";
import type { Sighting } from "./look.ts";
import { findStrays, holdsOn, inSnapshot, look } from "./look.ts";
import type { Search } from "./purge.ts";
import { markTables, purge, trace } from "./purge.ts";
import { addToReceipt, lockRequest, type Request } from "./requests.ts";
import { deleteTakenOver, markFromKey, ownersOf, withMarksTakenOver } from "./resources.ts";
import { ruleForStrays, tracingOf } from "./rules.ts";
import type { Tracing } from "./trails.ts";
import { isKeyReused, markIfVacant } from "./vacancy.ts";

/** An application that goes on writing about the person must not keep the job for ever. The next run tries again. */
const MOST_ROUNDS = 3;

/** One request for an erasure, by its id. */
interface RequestSlice {
  kind: "requests";
  request: string;
  key: string;
}

/** One job for each open request, so that one person's trouble is on that person's receipt alone. */
export const erasure: JobKind<RequestSlice> = {
  takes: ({ kind }) => kind === "requests",
  do: doRequest,
  async plan(_engine, { requests, table }) {
    const jobOf = ({ id, key }: Request): NewJob => {
      const slice: RequestSlice = { kind: "requests", request: id, key };
      return { slice, label: `${table.name}, erasure ${id}` };
    };
    return requests && { before: requests.map(jobOf), isEverything: true };
  },
};

/** The rule is bound to the request, so it matches only the person's rows. What one search leaves, the second look finds. */
const MATCHING: Pick<Source<RequestSlice>, "next"> = {
  next: async () => ({
    groups: [WHOLE_TABLE],
    search: async (tx, groupSet) => ({
      rows: await findRows(
        tx,
        groupSet,
        sql`${matches(groupSet)} limit (select ${integer(ROWS_PER_SEARCH)})`,
      ),
      hasMore: false,
    }),
    share: 1,
  }),
};

/** Acts, looks, and does both again while that gets further. */
async function doRequest(job: Job, slice: RequestSlice): Promise<void> {
  const { engine, limits, tally } = job;
  const { database, file } = engine;
  const request = { id: slice.request, key: slice.key };
  const rule = await job.readRule();
  const tracing = await database.transaction((tx) => tracingOf(tx, file, rule, request));
  let status: ReceiptStatus | undefined;
  for (let round = 1, again = true; again; round++) {
    const { progress } = tally;
    const errors: string[] = [];
    await catching(job, async () => {
      errors.push(...(await switchedOff(job, tracing.rule)));
      if (errors.length === 0) await act(job, slice, tracing);
    });
    if (tally.stop && tally.stop !== "failed") break;
    errors.push(...errorsOf(tally).map((error) => causeOf(error, file)));
    status = await inSnapshot(database, async (tx) => {
      if (!(await lockRequest(tx, request.id))) return undefined;
      const sighting = await look(tx, tracing).catch((error: unknown) => failedLook(error));
      return conclude(tx, file, request, tracing, sighting, errors);
    });
    const mayGain = errors.length === 0 && (round === 1 || tally.progress > progress);
    again = status === "incomplete" && mayGain && round < MOST_ROUNDS && !mustStop(limits);
  }
  // This is not done between the rounds: a row that comes back so soon is the application's doing, and still the person's.
  if (status !== "complete" && !mustStop(limits))
    await inSnapshot(database, (tx) => markIfVacant(tx, tracing));
}

/** A saved value that no longer fits its column, say. The receipt must still tell that a run has tried. */
function failedLook(error: unknown): Sighting {
  if (troubleOf(error) !== "faulty") throw error;
  return {
    isKnown: true,
    left: [`The second look failed: ${asFailure(error).message}`],
    holds: [],
    kept: [],
    staying: [],
  };
}

/** The other actions would cut the way to the rows and objects of one that is off, and no look could find them again. */
async function switchedOff({ engine, run }: Job, rule: Rule): Promise<string[]> {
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
async function act(job: Job, slice: RequestSlice, tracing: Tracing): Promise<void> {
  const {
    engine: { database, file },
    tally,
  } = job;
  const request: Request = { id: slice.request, key: slice.key };
  const isHeld = async (): Promise<boolean> =>
    (await database.transaction((tx) => holdsOn(tx, tracing))).length > 0;

  async function carryOut(rule: Rule): Promise<void> {
    const done = newTally(slice);
    const own = inPieces({
      ...job,
      tally: done,
      readRule: async () => rule,
      onBatch: (tx, counts) => addToReceipt(tx, request.id, counts),
    });
    await catching(own, () => takeSlice(own, MATCHING, slice));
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

  if (await database.transaction((tx) => isKeyReused(tx, tracing))) return;
  await database.transaction((tx) => markTables(tx, tracing));
  if (await isHeld()) return;
  await carryOut(tracing.rule);
  if (tally.stop || (await isHeld())) return;

  const { promising: searches } = await database.transaction((tx) => trace(tx, tracing));
  for (const { trail } of await database.transaction((tx) => findStrays(tx, tracing))) {
    const rule = await database.transaction((tx) => ruleForStrays(tx, file, request, tracing, trail));
    if (rule && !tally.stop) await carryOut(rule);
  }
  const owners = searches.length > 0 ? await database.transaction((tx) => ownersOf(tx, tracing)) : [];
  const purging: Doing<Search> = (_turn, search) =>
    database.transaction(async (tx) => {
      const started = performance.now();
      if (await isHeldUnderLock(tx, tracing)) return {};
      const copies = await withMarksTakenOver(tx, request.id, owners, search, () =>
        purge(tx, tracing, search),
      );
      addToReceipt(tx, request.id, { copies });
      return { batch: { rows: 0, size: copies, ms: performance.now() - started, counts: {} } };
    });
  for (const search of searches) await work({ ...job, isUnpaced: true }, task(purging, search));

  await database.transaction((tx) => markFromKey(tx, request.id, tracing));
  await deleteTakenOver(job, request.id, tracing);
}

/** A hold that is being placed is waited for, and a later one waits for this transaction. */
async function isHeldUnderLock(tx: Transaction, tracing: Tracing): Promise<boolean> {
  const {
    rule: { table, keep },
    key,
  } = tracing;
  if (keep.length === 0) return false;
  const locked = await tx.rows<Address>(
    sql`select ${addressOf(table.name)} from ${aliased(table)} where ${isAsked(table, [key])} for update`,
  );
  for (const { query } of lockProtections(protections(keep), (rows) => rows))
    if ((await tx.rows<{ busy: number[] }>(query(rowSetOf(locked))))[0]?.busy.length) return true;
  return (await holdsOn(tx, tracing)).length > 0;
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
