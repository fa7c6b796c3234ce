import { type SQL, sql } from "drizzle-orm";
import { blockedRoots, canBeBlocked, withoutBlocked } from "./blocked.ts";
import type { Cohort, SettledGroup } from "./cohort.ts";
import type { Transaction } from "./database.ts";
import { RowFault } from "./failure.ts";
import { laterLocks, lockByKey, lockingSearch, lockMatching, lockRows } from "./lock.ts";
import { groupNumber, groupsOf, isInGroup, matches, matchesWithin, sourceOf } from "./predicate.ts";
import { isAmong, keyOf, type Row, relocate, type Seed, SHOWN_SEED, seeded, seedOf } from "./rows.ts";
import { type DatabaseStep, isDatabaseStep, isRanked, type Rule, type StepOptions } from "./rule.ts";
import { name } from "./sql.ts";

/* How a user's rows change: by one statement that tests the rule itself, or by lock, recheck and act. */

/** How many rows of each group were acted on. */
export type Counts = Map<SettledGroup, number>;

/** The step whose one statement can test the rule and do the whole batch. */
export function loneStep(cohort: Pick<Cohort, "rule" | "steps">): DatabaseStep | undefined {
  const [step, ...others] = cohort.steps;
  if (!step || others.length > 0 || !isDatabaseStep(step) || !step.direct) return undefined;
  return cohort.rule.policy.undo || mayRenew(cohort) || canBeBlocked(cohort) ? undefined : step;
}

/** The same, where nothing but the row itself decides, so that no lock need come first. */
export const directStep = (cohort: Pick<Cohort, "rule" | "steps">): DatabaseStep | undefined =>
  cohort.rule.keep.every(({ kind }) => kind === "where") ? loneStep(cohort) : undefined;

const matchesAmong = (cohort: Cohort, within: SQL | undefined): SQL =>
  within ? matchesWithin(cohort, within) : matches(cohort);

/** The whole rule stands in the outer statement, where PostgreSQL tests it again on a row that has changed. */
function directStatement(cohort: Cohort, step: DatabaseStep, within: SQL | undefined): SQL {
  return step.direct?.(groupsOf(cohort), matchesAmong(cohort, within)) ?? sql``;
}

/** Acts on the matching rows `within` a condition, or on all of the cohort's. */
export async function actDirectly(
  tx: Transaction,
  cohort: Cohort,
  step: DatabaseStep,
  within: SQL | undefined,
): Promise<Counts> {
  const statement = directStatement(cohort, step, within);
  const [first, ...others] = cohort.groups;
  if (first && others.length === 0) return new Map([[first, await tx.affect(statement)]]);
  return countsOf(
    cohort,
    await tx.rows(sql`with _done (n) as (${statement} returning ${groupNumber(cohort)})
      select n, count(*) as rows from _done group by n`),
  );
}

/** The same after the locks that the rule needs, all or nothing: undefined where some row was busy. */
export async function actOnAll(
  tx: Transaction,
  cohort: Cohort,
  step: DatabaseStep,
  within: SQL | undefined,
): Promise<Counts | undefined> {
  if (directStep(cohort)) return actDirectly(tx, cohort, step, within);
  const seed = await lockMatching(tx, cohort, matchesAmong(cohort, within));
  if (!seed) return new Map();
  for (const query of laterLocks(cohort)) if ((await tx.rows(query(seed))).length > 0) return undefined;
  return actDirectly(tx, cohort, step, isAmong(cohort.rule.table, seed));
}

export function countsOf({ groups }: Cohort, counted: { n: number; rows: number }[]): Counts {
  const byNumber = new Map(counted.map(({ n, rows }) => [n, rows]));
  return new Map(groups.map((group, index) => [group, byNumber.get(index + 1) ?? 0]));
}

/** A row that matched under lock, with the group that it was in then. */
export interface ClaimedRow extends Row {
  settled: SettledGroup;
}

export function countRows(rows: ClaimedRow[]): Counts {
  const counts: Counts = new Map();
  for (const { settled } of rows) counts.set(settled, (counts.get(settled) ?? 0) + 1);
  return counts;
}

const recheck = (cohort: Cohort, seed: Seed): SQL =>
  sql`select array_to_json(array_agg(array[_seed._root, ${groupNumber(cohort)}])) as matched
    from ${sourceOf(cohort, seeded(cohort.rule.table, seed))}
    where ${matchesWithin(cohort, undefined)}`;

/** Those of the rows that match now. */
export async function stillMatching(tx: Transaction, cohort: Cohort, rows: Row[]): Promise<ClaimedRow[]> {
  if (rows.length === 0) return [];
  const [result] = await tx.rows<{ matched: [number, number][] | null }>(recheck(cohort, seedOf(rows)));
  const claimed: ClaimedRow[] = [];
  // Equal groups may be spelt differently, as 1.0 and 1.00 are. The map gives a row to just one of them.
  for (const [root, n] of new Map(result?.matched?.sort(([a], [b]) => a - b))) {
    const [row, settled] = [rows[root - 1], cohort.groups[n - 1]];
    if (row && settled) claimed.push({ key: row.key, oid: row.oid, tid: row.tid, group: row.group, settled });
  }
  return claimed;
}

/**
 * Locks the rows, then tests the whole rule again in a new statement, which sees every protection committed
 * so far. What it returns can be acted on until the transaction ends. `busy` rows could not be locked.
 */
export async function claim(
  tx: Transaction,
  cohort: Cohort,
  rows: Row[],
  limit?: number,
): Promise<{ claimed: ClaimedRow[]; busy: number }> {
  const locked = await lockRows(tx, cohort, rows, limit);
  const claimed = await withoutBlocked(tx, cohort, await stillMatching(tx, cohort, locked));
  // A row that has changed its group since it was found must come up again, under the new one.
  const groups = new Map(rows.map(({ key, group }) => [key, group.join()]));
  for (const { key, group } of locked) if (groups.get(key) === group.join()) groups.delete(key);
  for (const { key } of claimed) groups.delete(key);
  return { claimed, busy: groups.size };
}

/** Runs the cohort's database actions, in order, on claimed rows. Returns how many copies met a conflict. */
export async function act(
  tx: Transaction,
  cohort: Cohort,
  rows: Row[],
  options: StepOptions,
): Promise<number> {
  const { rule } = cohort;
  if (rows.length === 0) return 0;
  const ages = mayRenew(cohort) ? await agesOf(tx, rule, rows) : undefined;
  let [current, conflicts] = [rows, 0];
  for (const [index, step] of cohort.steps.filter(isDatabaseStep).entries()) {
    if (index > 0) current = await relocate(tx, rule.table, current);
    const applied = await step.apply(tx, cohort, current, options);
    [current, conflicts] = [applied.rows, conflicts + (applied.conflicts ?? 0)];
  }
  if (ages && ages !== (await agesOf(tx, rule, await relocate(tx, rule.table, current)))) {
    throw new RowFault("the update changed the row's age, by which it would push out the newest rows");
  }
  return conflicts;
}

/** The rows stay, among others that a newest-N rule ranks by an age which a `set` or its trigger could move. */
const mayRenew = ({ rule, steps }: Pick<Cohort, "rule" | "steps">): boolean =>
  isRanked(rule) && !steps.some(({ action }) => action.kind === "delete");

async function agesOf(tx: Transaction, { table, age }: Rule, rows: Row[]): Promise<string | undefined> {
  const [found] = await tx.rows<{ ages: string }>(
    sql`select array_agg(${age?.value} order by _seed._root)::text as ages from ${seeded(table, seedOf(rows))}`,
  );
  return found?.ages;
}

/** Raises now what a deferred constraint would raise at the commit, when it would be too late. */
export async function checkConstraints(tx: Transaction): Promise<void> {
  await tx.affect(sql`set constraints all immediate`);
}

/** The statements of one batch, each under a comment, for a reader. */
export function batchStatements(cohort: Cohort): SQL[] {
  const explained = (comment: string, statements: SQL[]): SQL[] =>
    statements.map((statement) => sql`-- ${sql.raw(comment)}\n${statement}`);
  const shown = isAmong(cohort.rule.table, SHOWN_SEED);
  const within = isInGroup(cohort) ? undefined : shown;
  const step = loneStep(cohort);
  if (step && directStep(cohort)) {
    return explained("Act on a batch, testing the whole rule.", [directStatement(cohort, step, within)]);
  }
  const sweep = step && [
    ...explained("Where it can, a batch takes its first lock as it searches.", [
      lockingSearch(cohort, matchesAmong(cohort, within)),
    ]),
    ...explained("After the other locks, one statement then tests the rule again and acts.", [
      directStatement(cohort, step, shown),
    ]),
  ];
  return [
    ...explained("Lock the rows, skipping those that are busy.", [
      lockByKey(cohort.rule, sql`${keyOf(cohort.rule.table)} = any(:keys)`),
    ]),
    ...explained(
      "Lock. Rows that this returns are busy, and sit the batch out.",
      laterLocks(cohort).map((query) => query(SHOWN_SEED)),
    ),
    ...explained("Test the whole rule again.", [recheck(cohort, SHOWN_SEED)]),
    ...explained("Leave out blocked rows.", canBeBlocked(cohort) ? [blockedRoots(cohort, SHOWN_SEED)] : []),
    ...explained(
      cohort.rule.policy.undo ? "Act, after copying what changes to retention.undo_rows." : "Act.",
      cohort.steps.filter(isDatabaseStep).map((each) => each.statement(cohort, SHOWN_SEED)),
    ),
    ...(sweep ?? []),
  ];
}

export const matchingRows = (cohort: Cohort): SQL =>
  sql`-- The rows that match.\nselect ${name(cohort.rule.table.name)}.*\nfrom ${sourceOf(cohort)}\nwhere ${matches(cohort)}`;
