/* Deletes resources that were marked earlier. Each is looked at again, with its mark locked, just before the call. */

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { RetentionError } from "../../core/errors.ts";
import { asFailure } from "../../core/errors.ts";
import { chunks, groupBy, halves } from "../../core/lists.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { isBusy, troubleOf } from "../../postgres/client/errors.ts";
import { resourceId } from "../../rule/resources/references.ts";
import type { Item, Resource } from "../../rule/resources/service.ts";
import type { Sharing } from "../../rule/resources/survivors.ts";
import type { MarkSet } from "../../rule/row-marks.ts";
import type { OutsideStep } from "../../rule/rule.ts";
import { wholeRule } from "../../rule/rule.ts";
import type { DigestRange, Marked } from "../../state/marks.ts";
import { forgetMarks, hasDigestIn, inSet, readMarks } from "../../state/marks.ts";
import { marks } from "../../state/schema.ts";
import type { Slice } from "../../state/types.ts";
import { commitBatch } from "../batch/commit.ts";
import type { Job } from "../job.ts";
import { work } from "../loop.ts";
import type { Doing, Effect, Outcome, Turn } from "../task.ts";
import { task } from "../task.ts";
import { send, waitForQuota } from "./calls.ts";
import { LISTING_MS, targetsOf } from "./plan.ts";

/** Some marks, and how their resources are deleted. */
export interface MarkedWork {
  set: MarkSet;
  /** True of a mark whose time has come. */
  isDue: SQL;
  step: OutsideStep;
  /** Who names each resource now, by `resourceId`. */
  findNamers(tx: Transaction, wanted: Resource[]): Promise<Map<string, Sharing>>;
  /** What the batch has to count beside the resources. */
  effectOf?(deleted: number): Effect;
}

/** One item of a mark's resource. A folder has many, and an empty one has none. */
interface MarkedItem {
  mark: Marked;
  item?: Item;
  isLast: boolean;
}

interface Progress extends MarkedWork {
  /** By digest: the marks that must stay for another try, and the error if there was one. */
  left: Map<string, RetentionError | undefined>;
}

/** Goes through a range of marks. A resource that fails keeps its mark, and fails the job once the others are done. */
export async function deleteMarked(job: Job, marked: MarkedWork, slice: Slice & DigestRange): Promise<void> {
  const progress: Progress = { ...marked, left: new Map() };

  const takePage: Doing<string | undefined> = async (turn, after) => {
    const page = await autocommit(turn.engine.database, (tx) =>
      readMarks(tx, marked.set, marked.isDue, slice, marked.step.service.itemsPerCall, after),
    );
    const { items, listed } = await itemsOf(turn, progress, page);
    const calls = [...groupBy(items, ({ mark }) => mark.container).values()].flatMap((alike) =>
      chunks(alike, marked.step.service.itemsPerCall),
    );
    const next = calls.map((some) => task(deleteItems, { progress, items: some }));
    return { next: listed ? [...next, task(takePage, listed.digest)] : [] };
  };
  await work({ ...job, isUnpaced: true }, task(takePage, undefined));

  const [error] = [...progress.left.values()].filter(Boolean);
  if (error) throw error;
}

/** Lists folders and versions, for as many marks as a short while allows. `listed` is the last of those. */
async function itemsOf(
  { engine }: Turn,
  { step, left }: Progress,
  page: Marked[],
): Promise<{ items: MarkedItem[]; listed?: Marked }> {
  const until = Date.now() + LISTING_MS;
  const items: MarkedItem[] = [];
  let listed: Marked | undefined;
  for (const mark of page) {
    if (listed && Date.now() > until) break;
    listed = mark;
    try {
      const [target] = await targetsOf(engine.memory.clients, [{ ...mark, step, isName: true }]);
      const own = target?.items.length ? target.items : [undefined];
      for (const [index, item] of own.entries()) items.push({ mark, item, isLast: index === own.length - 1 });
    } catch (error) {
      left.set(mark.digest, asFailure(error));
    }
  }
  return { items, listed };
}

async function deleteItems(
  turn: Turn,
  { progress, items }: { progress: Progress; items: MarkedItem[] },
): Promise<Outcome> {
  await waitForQuota(turn, progress.step.service, items.length);
  try {
    return await commitBatch(turn, (tx) => callAndForget(tx, turn, progress, items));
  } catch (error) {
    if (!troubleOf(error)) throw error;
    if (items.length === 1 || isBusy(error)) {
      for (const { mark } of items) progress.left.set(mark.digest, asFailure(error));
      return {};
    }
    return { next: halves(items).map((half) => task(deleteItems, { progress, items: half })) };
  }
}

async function callAndForget(
  tx: Transaction,
  turn: Turn,
  progress: Progress,
  items: MarkedItem[],
): Promise<Effect> {
  const { set, isDue, step, left } = progress;
  const resourceOf = ({ mark, item }: MarkedItem): Resource => ({
    container: mark.container,
    name: item?.key ?? mark.name,
  });
  const [locked, namers] = await Promise.all([
    tx.rows<Marked>(sql`select digest from ${marks}
      where ${inSet(set)} and ${hasDigestIn(items.map(({ mark }) => mark))} and ${isDue} for update skip locked`),
    progress.findNamers(tx, items.map(resourceOf)),
  ]);
  const digests = new Set(locked.map(({ digest }) => digest));
  const sharingOf = (each: MarkedItem): Sharing =>
    digests.has(each.mark.digest) ? (namers.get(resourceId(resourceOf(each))) ?? "ours") : "undecided";

  const free = items.filter((each) => sharingOf(each) === "ours");
  const undecided = items.filter((each) => sharingOf(each) === "undecided");
  const answers = await send(
    turn,
    { ...wholeRule(turn.rule), steps: [step] },
    free.map(({ mark, item }) => ({
      row: { key: mark.digest, group: [] },
      named: "",
      targets: [{ ...mark, step, isName: true, items: item ? [item] : [] }],
    })),
  );
  for (const { mark } of undecided) left.set(mark.digest, left.get(mark.digest));
  for (const [digest, { error }] of answers.failures) left.set(digest, error);

  const done = items.filter(({ mark, isLast }) => isLast && !left.has(mark.digest));
  await forgetMarks(tx, set, hasDigestIn(done.map(({ mark }) => mark)));
  return {
    size: items.length,
    counts: answers.counts,
    resources: { ...answers.resources, spared: items.length - free.length - undecided.length },
    ...progress.effectOf?.(answers.resources.deleted),
  };
}
