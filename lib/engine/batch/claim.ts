import { sql } from "drizzle-orm";
import { addCounts, groupBy } from "../../core/lists.ts";
import { readCounters } from "../../postgres/account.ts";
import type { Table } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { RowFault } from "../../postgres/client/errors.ts";
import type { RowSet } from "../../postgres/rows.ts";
import {
  type Address,
  addressOf,
  type Candidate,
  hasKeyIn,
  isAmong,
  keyOf,
  keysOf,
  rowSetFrom,
  rowSetOf,
  rowsOf,
  without,
} from "../../postgres/rows.ts";
import { aliased } from "../../postgres/sql.ts";
import type { Claimed } from "../../rule/claimed.ts";
import type { Counts } from "../../rule/count.ts";
import type { Doomed } from "../../rule/family/links.ts";
import type { Lock } from "../../rule/family/locks.ts";
import { deleteAfterthoughts } from "../../rule/family/watch.ts";
import type { Method } from "../../rule/method.ts";
import { methodOf } from "../../rule/method.ts";
import { isPending } from "../../rule/predicate.ts";
import type { AfterCommit, Applied } from "../../rule/rule.ts";
import {
  type GroupSet,
  isDatabaseStep,
  isOutsideStep,
  isRecorded,
  recorderOf,
  removesRows,
  type SettledGroup,
  type Step,
  type StepOptions,
  topOf,
} from "../../rule/rule.ts";
import type { Intent } from "./audit.ts";

/** A row's key and its address, read together under its lock. */
type Locked = Address & { key: string };

/** The rows for which every lock so far was had. */
type Had = { rows: Locked[] } & Pick<Claimed, "looseChildren">;
type Matched = Locked & { group: SettledGroup };

/** What a batch can do with the rows that it has claimed, until its transaction ends. */
export interface Claim extends Claimed {
  /** Their keys, in order. */
  readonly members: string[];
  /** How many of them each group has, not counting those with these keys. */
  counts(besides?: Set<string>): Counts;
  /** Fewer of the same rows, less any that could go only together with one that is left out. */
  only(keys: string[]): Promise<Claim>;
  /** The keys of those that match these steps of the rule, as the transaction has left them so far. */
  matching(steps: Step[]): Promise<Set<string>>;
  /** Runs the database steps in order. Returns what they counted, and what they were meant to do. */
  act(
    options: StepOptions,
    within?: Transaction,
  ): Promise<{ counts?: Record<string, number>; intent?: Intent; afterCommit?: AfterCommit }>;
}

/**
 * Locks the rows and all that decides their fate, then tests the whole rule again in a new statement, which sees
 * every protection committed so far. `busy` are the candidates that could not be locked, or are gone.
 * `waiting` are those for which a step has no room just now.
 */
export async function claim(
  tx: Transaction,
  groupSet: GroupSet,
  candidates: Candidate[],
  limit?: number,
): Promise<{ claimed: Claim; busy: Candidate[]; waiting: Candidate[] }> {
  const method = methodOf(groupSet, limit);
  const { table, above } = groupSet.rule;
  // The parts of a large family are many and seldom move, and one that has moved is simply found again.
  const places = above ? candidates.flatMap(({ seenAt }) => seenAt ?? []) : [];
  const among =
    places.length > 0
      ? isAmong(table, rowSetOf(places))
      : hasKeyIn(
          table,
          candidates.map(({ key }) => key),
        );
  let locked: Had = {
    rows: (await claimAbove(tx, groupSet)) ? await tx.rows<Locked>(method.lockRows(among)) : [],
  };
  for (const lock of method.locks) locked = await take(tx, lock, locked);
  let rows = await recheck(tx, groupSet, locked.rows);
  if (method.blocked && rows.length > 0) rows = await without(tx, rows, method.blocked(rowSetOf(rows)));

  const waiting = await withoutRoom(tx, method, candidates, rows);
  const left = new Set(waiting.map(({ key }) => key));
  rows = rows.filter(({ key }) => !left.has(key));

  const had = new Set(locked.rows.map(({ key }) => key));
  return {
    claimed: claimOf(tx, groupSet, method, rows, locked.looseChildren),
    busy: candidates.filter(({ key }) => !had.has(key)),
    waiting,
  };
}

async function withoutRoom(
  tx: Transaction,
  { steps }: Method,
  candidates: Candidate[],
  rows: Locked[],
): Promise<Candidate[]> {
  const admit = steps.find((step) => step.admit)?.admit;
  if (!admit || rows.length === 0) return [];
  const keys = new Set(rows.map(({ key }) => key));
  const due = candidates.filter(({ key }) => keys.has(key));
  const admitted = new Set(
    await admit(
      tx,
      due.map(({ key }) => key),
    ),
  );
  return due.filter(({ key }) => !admitted.has(key));
}

/** The same rule, for a claim that locks and tests the row but not its family, and does not act. */
export const withoutFamily = (groupSet: GroupSet): GroupSet => ({
  ...groupSet,
  steps: groupSet.steps
    .filter(isDatabaseStep)
    .slice(-1)
    .map(({ role, action, statement, apply }) => ({
      role,
      action,
      statement,
      apply,
      needs: [],
      pending: isPending(groupSet),
    })),
});

/** For a part of a large family: claims each row from the policy's own down to the one that the part hangs on. */
export async function claimAbove(tx: Transaction, { rule: { above } }: GroupSet): Promise<boolean> {
  return (
    !above ||
    (await claim(tx, withoutFamily(above.groupSet), [{ ...above.row, seenAt: undefined }])).claimed.size > 0
  );
}

/** Returns the rows for which it got everything. */
async function take(tx: Transaction, lock: Lock, had: Had, before = 0): Promise<Had> {
  if (had.rows.length === 0) return had;
  const [look] = await tx.rows<{ busy: number[]; rows?: number; oids?: string | null; tids: string }>(
    lock.query(rowSetOf(had.rows)),
  );
  const busy = new Set(look?.busy);
  const free = {
    rows: had.rows.filter((_, index) => !busy.has(index + 1)),
    looseChildren: look?.oids ? rowSetFrom(look.oids, look.tids) : had.looseChildren,
  };
  return lock.repeats && (busy.size > 0 || look?.rows !== before) ? take(tx, lock, free, look?.rows) : free;
}

async function recheck(tx: Transaction, groupSet: GroupSet, rows: Locked[]): Promise<Matched[]> {
  if (rows.length === 0) return [];
  const [result] = await tx.rows<{ matched: [number, number][] | null }>(
    methodOf(groupSet).recheck(rowSetOf(rows)),
  );
  // Equal groups may be spelt differently, as 1.0 and 1.00 are. The map gives a row to just one of them.
  const groupOf = new Map(result?.matched);
  return rows.flatMap((row, index) => {
    const group = groupSet.groups[(groupOf.get(index + 1) ?? 0) - 1];
    return group ? [{ ...row, group }] : [];
  });
}

function claimed(tx: Transaction, groupSet: GroupSet, { rows, looseChildren }: Had): Claimed {
  const top = topOf(groupSet.rule)?.row;
  const keys = isRecorded(groupSet) ? keysOf(rows.map((row) => top ?? row)) : keysOf([]);
  return { tx, groupSet, size: rows.length, rows: rowSetOf(rows), keys, looseChildren } as Claimed;
}

function claimOf(
  tx: Transaction,
  groupSet: GroupSet,
  method: Method,
  rows: Matched[],
  looseChildren?: RowSet,
): Claim {
  const { table, age } = groupSet.rule;
  async function agesOf(within: Transaction, some: Locked[]): Promise<string | undefined> {
    const [found] = await within.rows<{ ages: string }>(
      sql`select array_agg(${age?.value} order by _batch._root)::text as ages from ${rowsOf(table, rowSetOf(some))}`,
    );
    return found?.ages;
  }

  return {
    ...claimed(tx, groupSet, { rows, looseChildren }),
    members: rows.map(({ key }) => key),
    counts(besides) {
      const counts: Counts = new Map();
      for (const { key, group } of rows)
        if (!besides?.has(key)) counts.set(group, (counts.get(group) ?? 0) + 1);
      return counts;
    },
    async only(keys) {
      const wanted = new Set(keys);
      let fewer = rows.filter(({ key }) => wanted.has(key));
      if (method.blocked && fewer.length > 0 && fewer.length < rows.length)
        fewer = await without(tx, fewer, method.blocked(rowSetOf(fewer)));
      return claimOf(tx, groupSet, method, fewer, looseChildren);
    },
    async matching(steps) {
      const matched = await recheck(tx, { ...groupSet, steps }, await relocate(tx, table, rows));
      return new Set(matched.map(({ key }) => key));
    },
    async act(options, within = tx) {
      if (rows.length === 0) return {};
      const ages = method.guardsAges ? await agesOf(within, rows) : undefined;
      let [current, counts]: [Locked[], Record<string, number>] = [rows, {}];
      const before = readCounters(within);
      const families: (Doomed | undefined)[] = [];
      let updated = 0;
      let afterCommit: AfterCommit | undefined;
      const steps = groupSet.steps.filter((step) => isDatabaseStep(step) || step.waits);
      for (const [index, step] of steps.entries()) {
        if (steps.slice(0, index).some(isDatabaseStep)) current = await relocate(within, table, current);
        const applying = applyStep(
          step,
          claimed(within, groupSet, { rows: current, looseChildren }),
          options,
        );
        const [applied] = await Promise.all([applying, before]);
        current = current.map((row, at) => ({ ...row, ...applied.moved?.get(at + 1) }));
        counts = addCounts(counts, applied.counts);
        updated += applied.moved?.size ?? 0;
        afterCommit ??= applied.afterCommit;
        if (step.role === "remove") families.push(applied.doomed);
      }
      const parents = families.flatMap((each) => each?.parents ?? []);
      const family = families.includes(undefined)
        ? undefined
        : addCounts(
            ...families.map((each) => each?.rows),
            await deleteAfterthoughts(within, groupSet, parents),
          );
      if (ages && ages !== (await agesOf(within, await relocate(within, table, current)))) {
        throw new RowFault("the update changed the row's age, by which it would push out the newest rows");
      }
      const unfinished = removesRows(groupSet)
        ? undefined
        : method.steps.findLast(({ mustFinish }) => mustFinish)?.mustFinish;
      if (unfinished && (await recheck(within, groupSet, await relocate(within, table, current))).length > 0)
        throw new RowFault(unfinished);
      const deleted = removesRows(groupSet) ? rows.length : 0;
      return { counts, afterCommit, intent: { groupSet, before: await before, deleted, updated, family } };
    },
  };
}

async function applyStep(step: Step, claim: Claimed, options: StepOptions): Promise<Applied> {
  if (isOutsideStep(step)) return { counts: { waiting: (await options.defer?.(claim, step)) ?? 0 } };
  return step.apply(claim, { ...options, undo: recorderOf(claim.groupSet, step, options) });
}

/** Finds locked rows again after a statement, or one of its triggers, may have moved them. */
async function relocate(tx: Transaction, table: Table, rows: Locked[]): Promise<Locked[]> {
  if (table.key.length === 0 || rows.length === 0) return rows;
  const found = await tx.rows<Locked>(sql`
    select ${keyOf(table)} as key, ${addressOf(table.name)}
    from ${aliased(table)} where ${hasKeyIn(
      table,
      rows.map(({ key }) => key),
    )}`);
  const byKey = groupBy(found, ({ key }) => key);
  return rows.map((row) => {
    // An inheritance child without an index of its own may hold a key twice.
    const [first, ...twins] = byKey.get(row.key) ?? [];
    if (twins.length === 0) return { ...row, ...first };
    if ([first, ...twins].some((each) => each?.oid === row.oid && each.tid === row.tid)) return row;
    throw new RowFault("another row has the same key");
  });
}
