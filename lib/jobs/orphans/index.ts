import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { mustStop } from "../../core/limits.ts";
import type { OrphanCounts, SearchReport } from "../../core/results.ts";
import type { Allowance } from "../../engine/allowance.ts";
import { readAllowance } from "../../engine/allowance.ts";
import type { JobKind } from "../../engine/job.ts";
import { work } from "../../engine/loop.ts";
import { waitForQuota } from "../../engine/outside/calls.ts";
import type { Outcome, Turn } from "../../engine/task.ts";
import { task } from "../../engine/task.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { autocommit } from "../../postgres/client/database.ts";
import type { SearchPlace } from "../../postgres/search.ts";
import { search } from "../../postgres/search.ts";
import { integer } from "../../postgres/sql.ts";
import type { Listed } from "../../rule/resources/service.ts";
import { bytesOf } from "../../rule/resources/urls.ts";
import { subjectOfRule } from "../../rule/rule.ts";
import { settlePace } from "../../rule/settle.ts";
import { hold } from "../../state/budgets.ts";
import { hasEverDeleted } from "../../state/history.ts";
import { addJobs } from "../../state/jobs.ts";
import type { DigestRange } from "../../state/marks.ts";
import { forgetMarks, inSet, marking, rangesOf, thingsOf } from "../../state/marks.ts";
import type { Run } from "../../state/runs.ts";
import { updateRunPolicy, withDetails } from "../../state/runs.ts";
import { marks } from "../../state/schema.ts";

import type { Stretch, Sweep } from "./compare.ts";
import { compare, isInStretch, readStretch, requireUnderstood, sweepOf } from "./compare.ts";
import { deleteOrphans } from "./delete.ts";
import {
  describeMentions,
  MOST_NEEDLES,
  NOTHING_FOUND,
  needlesFor,
  tablesToSearch,
  withHits,
} from "./mentions.ts";
import { holdsOf, isOldEnough, NO_ORPHANS, periodOf, withStretch } from "./verdict.ts";

/*
 * One job lists the store and marks what no row names. When the guard has passed what is due, and no other column mentions it,
 * that job adds those which delete. They look at the store and the database once more, just before each call.
 */

interface ListingSlice {
  kind: "orphans";
  period: string;
  /** Absent where the guard is off or lifted. */
  allowance?: Allowance;
  counts: OrphanCounts;
  /** The last name that has been compared. */
  after?: string;
  /** Once the listing is over. */
  searching?: { found: SearchReport; next?: SearchPlace };
}

interface DeletingSlice extends DigestRange {
  kind: "due orphans";
  period: string;
}

export const orphans: JobKind<ListingSlice | DeletingSlice> = {
  takes: ({ kind }) => kind === "orphans" || kind === "due orphans",

  async plan({ database }, rule, _run, approved) {
    const sweep = sweepOf(rule);
    if (!sweep) return undefined;
    const period = await periodOf(database, rule.policy);
    if (!period) return { before: [], isOff: true };

    await database.transaction((tx) => requireUnderstood(tx, sweep), { readOnly: true });
    const allowance =
      approved && rule.guard ? await readAllowance(database, rule.guard, approved) : undefined;
    const slice: ListingSlice = { kind: "orphans", period, allowance, counts: NO_ORPHANS };
    return { before: [{ slice, label: `the listing of ${subjectOfRule(rule)}` }], isEverything: true };
  },

  async do(job, slice) {
    const sweep = sweepOf(await job.readRule());
    if (!sweep) return;
    if (slice.kind === "due orphans") await deleteOrphans(job, sweep, isDueIn(job.run, slice.period), slice);
    else await work({ ...job, isUnpaced: true }, task(slice.searching ? searchOn : listOn, { sweep, slice }));
  },
};

/** This run has found it unnamed too. */
const isDueIn = (run: Run, period: string): SQL =>
  sql`(run_id = ${run.id} and ${isOldEnough(run.now, period)})`;

interface Sweeping {
  sweep: Sweep;
  slice: ListingSlice;
}

async function listOn(turn: Turn, { sweep, slice }: Sweeping): Promise<Outcome> {
  const {
    engine: { database, memory },
    run,
    limits,
  } = turn;
  const stretch = await readStretch(memory.clients, sweep, slice.after, () => mustStop(limits));
  const comparison = await database.transaction((tx) => compare(tx, sweep, stretch), {
    readOnly: true,
    repeatable: true,
  });

  const unnamed: Listed[] = [];
  for (const each of comparison.unnamed) {
    if (!each.version) await waitForQuota(turn, sweep.step.service, 1);
    const seen = each.version ? each : await sweep.inventory.look(memory.clients, each.name);
    if (seen) unnamed.push(seen);
  }
  const due = await database.transaction((tx) => mark(tx, sweep, run, stretch, unnamed, slice.period));

  const counts = withStretch(slice.counts, stretch, comparison, due);
  const rest = { ...slice, counts, after: stretch.last ?? slice.after };
  return stretch.last === undefined
    ? judgeListing(turn, { sweep, slice: rest })
    : { progress: 1, rest, next: [task(listOn, { sweep, slice: rest })] };
}

/** What is named again, or has gone, loses its mark. What has changed starts over. Returns those that are due. */
async function mark(
  tx: Transaction,
  { set, container }: Sweep,
  run: Run,
  stretch: Stretch,
  unnamed: Listed[],
  period: string,
): Promise<Listed[]> {
  const things = thingsOf(
    unnamed.map(({ name, version }) => ({ container, name, state: `${version?.at} ${version?.tag}` })),
  );
  const isHere = isInStretch(bytesOf(sql`name`), stretch);
  const [, , due] = await Promise.all([
    forgetMarks(tx, set, sql`${isHere} and (name in (select _name from ${things})) is not true`),
    tx.affect(
      marking(
        set,
        run.id,
        things,
        sql`split_part(_state, ' ', 1)::timestamptz + interval '1 day'`,
        sql`due_at = excluded.due_at, state = excluded.state,
        marked_at = case when marks.state = excluded.state then marks.marked_at else excluded.marked_at end`,
      ),
    ),
    tx.rows<{ name: string }>(
      sql`select name from ${marks} where ${inSet(set)} and ${isHere} and ${isDueIn(run, period)}`,
    ),
  ]);
  const names = new Set(due.map(({ name }) => name));
  return unnamed.filter(({ name }) => names.has(name));
}

async function judgeListing({ engine, id }: Turn, { sweep, slice }: Sweeping): Promise<Outcome> {
  const { allowance, counts } = slice;
  const holds = await engine.database.transaction(async (tx) => {
    await updateRunPolicy(tx, id, { details: withDetails({ orphans: counts }) });
    const found = allowance
      ? holdsOf(allowance, counts, await hasEverDeleted(tx, id.policy, subjectOfRule(sweep.rule)))
      : [];
    if (found.length > 0) await hold(tx, id, found);
    return found;
  });
  if (holds.length > 0) return { stop: "held" };

  const rest = { ...slice, searching: { found: NOTHING_FOUND } };
  return counts.due === 0 ? {} : { progress: 1, rest, next: [task(searchOn, { sweep, slice: rest })] };
}

/** Goes on until the search is over or the deadline comes. */
async function searchOn(
  { engine: { database }, run, id, limits, policy }: Turn,
  { sweep, slice }: Sweeping,
): Promise<Outcome> {
  const {
    set,
    step,
    orphans: { prefix },
  } = sweep;
  const isDue = isDueIn(run, slice.period);
  const [sample, tables] = await autocommit(database, (tx) =>
    Promise.all([
      tx.rows<{ name: string }>(sql`select name from ${marks} where ${inSet(set)} and ${isDue}
        order by row_number() over (partition by regexp_replace(name, '[^/]*$', '') order by digest), digest limit ${integer(MOST_NEEDLES)}`),
      tablesToSearch(tx, sweep),
    ]),
  );

  let found = slice.searching?.found ?? NOTHING_FOUND;
  for await (const searched of search(
    database,
    tables,
    needlesFor(
      prefix,
      sample.map(({ name }) => name),
    ),
    slice.searching?.next,
  )) {
    found = withHits(found, searched);
    const rest: ListingSlice = { ...slice, searching: { found, next: searched.next } };
    if (mustStop(limits)) return { progress: 1, rest, stop: "stopped" };
  }

  const { rowsPerRun } = await settlePace(database, policy.pace);
  await database.transaction(async (tx) => {
    if (!found.ok) return updateRunPolicy(tx, id, { status: "refused", error: describeMentions(found) });
    const ranges = await rangesOf(tx, set, isDue, step.service.rowsPerJob, rowsPerRun);
    return addJobs(
      tx,
      id,
      ranges.map(({ from, to, marks: count }) => {
        const deleting: DeletingSlice = { kind: "due orphans", period: slice.period, from, to };
        return { slice: deleting, label: `${count} orphaned ${step.service.noun}` };
      }),
    );
  });
  return { progress: 1 };
}
