import { sql } from "drizzle-orm";
import { jobFor, sourceFor } from "../engine/sources/index.ts";
import { sliceOf } from "../engine/sources/keys.ts";
import { type Piece, ROWS_PER_SEARCH } from "../engine/sources/source.ts";
import { inside, type Transaction } from "../postgres/client/database.ts";
import { type Candidate, runsOf } from "../postgres/rows.ts";
import { texts } from "../postgres/sql.ts";
import { withoutBlocked } from "../rule/family/blockers.ts";
import { groupId } from "../rule/groups.ts";
import { type Rule, rowsPerOutsideJob } from "../rule/rule.ts";
import { settleGroups } from "../rule/settle.ts";
import { hold, spend, TABLE_BUDGET } from "../state/budgets.ts";
import { addJobs, keysOfJobs, troubledKeys } from "../state/jobs.ts";
import type { Run } from "../state/runs.ts";
import type { Slice } from "../state/types.ts";

/**
 * Turns rows into jobs that name their rows. A call to AWS cannot be rolled back when a budget turns out
 * to be spent, so such a policy draws on the guard's budget and on its cap here, before any job runs.
 */
export async function pickRows(
  tx: Transaction,
  run: Run,
  rule: Rule,
  found: AsyncIterable<Candidate[]> | Candidate[][],
  cap: number,
  round?: number,
): Promise<void> {
  const id = { runId: run.id, policy: rule.policy.name };
  const rowsPerJob = rowsPerOutsideJob(rule);
  // Leftovers that an earlier job named have been drawn already.
  const named = Array.isArray(found)
    ? await tx.rows<{ key: string }>(
        sql`${keysOfJobs(id)} intersect select unnest(${texts(found.flat().map(({ key }) => key))})`,
      )
    : [];
  const paid = new Set(named.map(({ key }) => key));
  let room = cap;
  let picked: Candidate[] = [];

  async function pick(rows: Candidate[], isLast: boolean): Promise<void> {
    const taken = rows.slice(0, Math.max(0, room));
    const unpaid = taken.filter(({ key }) => !paid.has(key));
    const amounts = new Map([[TABLE_BUDGET, unpaid.length]]);
    for (const name of unpaid.flatMap(({ group }) => (group.length > 0 ? [groupId(group)] : []))) {
      amounts.set(name, (amounts.get(name) ?? 0) + 1);
    }
    const overdrawn = taken.length > 0 ? await spend(tx, id, amounts) : [];
    if (overdrawn.length > 0) await hold(tx, id, overdrawn);
    const over = overdrawn.map(({ group }) => group);
    const allowed = over.includes(TABLE_BUDGET)
      ? []
      : taken.filter(({ group }) => !over.includes(groupId(group)));
    room -= allowed.length;

    const jobs = runsOf([...picked, ...allowed], rowsPerJob);
    picked = (!isLast && jobs.pop()) || [];
    addJobs(
      tx,
      id,
      jobs.map((some) => jobFor(rule, sliceOf(some, round))),
    );
  }

  // Rows that failed before go last, and take turns, so that they cannot use up a cap and starve the rest.
  const turns = new Map(
    (cap < Infinity ? await troubledKeys(tx, id.policy) : []).map((key, turn) => [key, turn]),
  );
  const troubled: Candidate[] = [];
  for await (const rows of found) {
    troubled.push(...rows.filter(({ key }) => turns.has(key)));
    await pick(
      rows.filter(({ key }) => !turns.has(key)),
      false,
    );
    if (room <= 0) break;
  }
  await pick(
    troubled.sort((a, b) => (turns.get(a.key) ?? 0) - (turns.get(b.key) ?? 0)),
    true,
  );
}

export async function* unblockedRows(
  tx: Transaction,
  run: Run,
  rule: Rule,
  slices: Slice[],
): AsyncGenerator<Candidate[]> {
  const database = inside(tx);
  for (const whole of slices) {
    for (let slice: Slice | undefined = whole; slice; ) {
      const piece: (Piece & { rest?: Slice }) | undefined = await sourceFor(slice).next(
        database,
        rule,
        slice,
        ROWS_PER_SEARCH,
      );
      const { groupSets, failures } = await settleGroups(database, rule, run.now, piece?.groups ?? []);
      if (failures[0]) throw failures[0].error;
      for (const groupSet of groupSets) {
        for (let found = await piece?.search(tx, groupSet); found; ) {
          yield await withoutBlocked(tx, groupSet, found.rows);
          found = found.hasMore ? await piece?.search(tx, groupSet, found.rows.at(-1)) : undefined;
        }
      }
      slice = piece?.rest;
    }
  }
}
