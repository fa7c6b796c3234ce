import type { SQL } from "drizzle-orm";
import { asFailure } from "../core/errors.ts";
import { groupBy, sum } from "../core/lists.ts";
import type { Review } from "../engine/job.ts";
import { jobFor } from "../engine/sources/index.ts";
import { sliceOf } from "../engine/sources/keys.ts";
import { ROWS_PER_SEARCH } from "../engine/sources/source.ts";
import type { CountedGroup } from "../engine/survey.ts";
import { addBacklog, addMatches, NO_BACKLOG, noMatches, survey } from "../engine/survey.ts";
import { JOB_KINDS } from "../jobs/index.ts";
import { isSamePolicy } from "../policy/fingerprint.ts";
import type { PolicyFile } from "../policy/types.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import { autocommit } from "../postgres/client/database.ts";
import { type Candidate, hasKeyIn, runsOf } from "../postgres/rows.ts";
import { type Backlog, findInOrder, findLeftovers } from "../rule/count.ts";
import { blocksItself, canBeBlocked } from "../rule/family/blockers.ts";
import { groupId } from "../rule/groups.ts";
import { deletedTables, leavesDatabase, type Rule, wholeRule } from "../rule/rule.ts";
import { settlePace } from "../rule/settle.ts";
import { addBudgets, TABLE_BUDGET, unheld } from "../state/budgets.ts";
import { tableCount } from "../state/counts.ts";
import { addJobs, hasOpenJobs, type JobSummary, keysOfJobs } from "../state/jobs.ts";
import { type Run, type RunPolicy, updateRunPolicy, withDetails } from "../state/runs.ts";
import type { Budget } from "../state/schema.ts";
import { judge } from "./guard.ts";
import { pickRows } from "./pick.ts";

/*
 * A search of many statements misses a row that moves behind it. So when the jobs are over, one statement finds all
 * that is left, and those rows are taken by key. What matches after that has only just begun to: it is the next run's.
 */

/** A policy's part in a run, when it has no job left to wait for. */
export interface Ended {
  part: RunPolicy & { durationMs: number };
  jobs: JobSummary;
  held: Budget[];
}

interface Leftovers {
  rows: Candidate[];
  groups: CountedGroup[];
}

export interface Remainder {
  /** To be taken in this run. */
  leftovers?: Leftovers;
  backlog?: Backlog;
  isBehind?: boolean;
  /** What matches now under each budget that ran out. */
  recounts?: [budget: string, rows: number][];
  error?: string;
  reviews?: Review[];
}

/** A table that fills faster than that would keep the run going for ever. */
const MOST_ROUNDS = 100;

export async function lookBack(
  database: Database,
  file: PolicyFile,
  run: Run,
  rule: Rule,
  ended: Ended,
): Promise<Remainder> {
  const { part, jobs, held } = ended;
  const last = part.details.leftovers;
  try {
    const { rowsPerRun } = await settlePace(database, rule.policy.pace);
    const metCap = rowsPerRun !== undefined && (leavesDatabase(rule) || part.rows >= rowsPerRun);
    // Rows that were asked for by name get a second look of their own.
    const mayGoOn =
      !metCap && !rule.asked && !jobs.counts.failed && isSamePolicy(part.fingerprint, file, rule.policy);
    // Taking rows can free others, and a row with no key cannot be followed when it moves.
    const sawAll = last?.complete && rule.table.key.length > 0 && !blocksItself(rule);
    let mayBeBehind = true;
    if (mayGoOn && sawAll) {
      const keys = await autocommit(database, (tx) =>
        tx.rows<{ key: string }>(keysOfJobs({ runId: run.id, policy: part.policy }, last.round)),
      );
      const among = hasKeyIn(
        rule.table,
        keys.map(({ key }) => key),
      );
      mayBeBehind = (await readLeftovers(database, run, rule, held, among)).rows.length > 0;
    } else if (mayGoOn && (!last || (part.rows > last.rows && last.round < MOST_ROUNDS))) {
      const leftovers = await readLeftovers(database, run, rule, held);
      if (leftovers.rows.length > 0) return { leftovers };
      mayBeBehind = false;
    }
    const reviews: Review[] = [];
    for (const { review } of JOB_KINDS) if (review) reviews.push(await review(database, run, rule));
    const error = reviews.flatMap((each) => each.error ?? []).join("\n") || undefined;
    const counted = await countBacklog(database, run, rule, held, mayBeBehind);
    return {
      ...counted,
      isBehind: counted.isBehind || reviews.some(({ isBehind }) => isBehind),
      reviews,
      error,
    };
  } catch (thrown) {
    const error = asFailure(thrown);
    if (error.kind !== "permanent") throw error;
    return jobs.counts.failed ? {} : { error: `counting what is left failed: ${error.message}` };
  }
}

async function readLeftovers(
  database: Database,
  run: Run,
  rule: Rule,
  held: Budget[],
  among?: SQL,
): Promise<Leftovers> {
  const { rows, groups }: Leftovers = { rows: [], groups: [] };
  const heldIds = new Set(held.map(({ group }) => group));
  await survey(database, rule, run, async (tx, groupSet) => {
    const free = { ...groupSet, groups: unheld(groupSet.groups, heldIds) };
    if (free.groups.length === 0 || rows.length >= ROWS_PER_SEARCH) return;
    const found = blocksItself(rule)
      ? await findInOrder(tx, free)
      : await findLeftovers(tx, free, ROWS_PER_SEARCH, among);
    const byGroup = groupBy(found, ({ group }) => groupId(group));
    for (const row of found) rows.push(row);
    for (const { values, size } of free.groups) {
      const matched = byGroup.get(groupId(values))?.length;
      if (matched) groups.push({ values, size, matched });
    }
  });
  return { rows, groups };
}

async function countBacklog(
  database: Database,
  run: Run,
  rule: Rule,
  held: Budget[],
  mayBeBehind: boolean,
): Promise<Remainder> {
  const ranOut = held.filter(({ matched, allowed }) => matched <= allowed);
  if (!mayBeBehind && !canBeBlocked(wholeRule(rule)) && ranOut.length === 0) return {};
  const matches = noMatches();
  let backlog = NO_BACKLOG;
  await survey(database, rule, run, async (tx, groupSet) => {
    backlog = await addBacklog(tx, groupSet, backlog);
    if (ranOut.length > 0) await addMatches(tx, groupSet, matches);
  });
  const under = (budget: string): CountedGroup[] =>
    matches.groups.filter(({ values }) => [TABLE_BUDGET, groupId(values)].includes(budget));
  return {
    backlog,
    isBehind: mayBeBehind && backlog.rows > 0,
    recounts: ranOut.map(({ group }) => [
      group,
      matches.family[
        deletedTables(rule).find((table) => tableCount("deleted", table) === group)?.oid ?? ""
      ] ?? sum(under(group).map(({ matched }) => matched)),
    ]),
  };
}

/** False where the guard holds them all. A group that had no matches before has no budget yet, and gets one. */
export async function addLeftovers(
  tx: Transaction,
  run: Run,
  rule: Rule,
  part: RunPolicy,
  { rows, groups }: Leftovers,
): Promise<boolean> {
  const id = { runId: run.id, policy: part.policy };
  const round = (part.details.leftovers?.round ?? 0) + 1;
  const leftovers = { round, rows: part.rows, complete: rows.length < ROWS_PER_SEARCH };
  await updateRunPolicy(tx, id, {
    details: withDetails({ leftovers }),
    sequential: part.sequential || blocksItself(rule),
  });
  if (rule.guard && part.details.guard !== "lifted")
    await addBudgets(tx, id, (await judge(tx, rule, rule.guard, { groups, family: {} })).budgets);
  if (leavesDatabase(rule)) await pickRows(tx, run, rule, [rows], Infinity, round);
  else
    addJobs(
      tx,
      id,
      runsOf(rows, ROWS_PER_SEARCH).map((some) => jobFor(rule, sliceOf(some, round))),
    );
  return hasOpenJobs(tx, id);
}
