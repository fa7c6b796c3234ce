import { sql } from "drizzle-orm";
import { RetentionError } from "../core/errors.ts";
import { archiveOf } from "../policy/action.ts";
import { lookupsOf } from "../policy/lookups.ts";
import type { Pace } from "../policy/types.ts";
import { toInterval, toMilliseconds } from "../policy/values/duration.ts";
import { FOREVER, readCount, readDuration, readPause, readSwitch } from "../policy/values/setting.ts";
import type { Database } from "../postgres/client/database.ts";
import { autocommit } from "../postgres/client/database.ts";
import { text, texts } from "../postgres/sql.ts";
import type { Group } from "./groups.ts";
import { type Answers, askGroups, askOnce, queriesOf, settle } from "./lookups.ts";
import type { GroupSet, Rule, SettledGroup, Step } from "./rule.ts";

export interface GroupFailure {
  group: Group & { tenant?: string };
  error: RetentionError;
}

function groupQueries({ policy }: Pick<Rule, "policy">): string[] {
  const queries = lookupsOf(policy).flatMap(({ lookup, perGroup }) => (perGroup ? [lookup.query] : []));
  return [...new Set([...queries, ...(policy.tenant ? [policy.tenant] : [])])];
}

/** Reads the groups' lookups as they are now. A group that is switched off, or out of scope, is in neither list. */
export async function settleGroups(
  database: Database,
  rule: Rule,
  now: string,
  groups: Group[],
): Promise<{ groupSets: GroupSet[]; failures: GroupFailure[] }> {
  const answered = await askGroups(
    database,
    rule,
    groupQueries(rule),
    groups.map(({ values }) => values),
  );
  const groupSets = new Map<string, GroupSet>();
  const failures: GroupFailure[] = [];

  for (const [index, { values, size }] of groups.entries()) {
    const answers = answered[index];
    if (!answers) continue;
    if (answers instanceof RetentionError) {
      failures.push({ group: { values, size }, error: answers });
      continue;
    }
    const group = { values, size, tenant: answers.get(rule.policy.tenant ?? "") ?? undefined };
    try {
      const steps = stepsInForce(rule, answers);
      if (steps.length === 0) continue;
      const settled = { ...group, ...readSettings(rule, answers) };
      const skipsArchive = !settle("if", archiveOf(rule.policy)?.if ?? true, readSwitch, answers);
      const kind = JSON.stringify([
        skipsArchive,
        steps.map((step) => rule.steps.indexOf(step)),
        values.map((v) => v === null),
      ]);
      const groupSet = groupSets.get(kind) ?? { rule, now, groups: [], steps, skipsArchive };
      groupSet.groups.push(settled);
      groupSets.set(kind, groupSet);
    } catch (error) {
      if (!(error instanceof RetentionError)) throw error;
      failures.push({ group, error });
    }
  }

  const dated: GroupSet[] = [];
  for (const groupSet of groupSets.values()) dated.push(await withCutoffs(database, groupSet));
  return { groupSets: dated, failures };
}

function stepsInForce({ policy, steps }: Rule, answers: Answers): Step[] {
  if (!settle("enabled", policy.enabled, readSwitch, answers)) return [];
  const on = steps.filter(({ action }) => settle("if", action.if, readSwitch, answers));
  // A copy commits with a later change. With none, the row would still match, and be copied on every run.
  const lastChange = on.findLastIndex(({ role }) => role === "write" || role === "remove");
  return on.filter(({ role }, index) => role !== "accompany" || index < lastChange);
}

function readSettings({ policy, keep }: Rule, answers: Answers): Omit<SettledGroup, keyof Group> {
  const { after, beyondNewest } = policy.expire;
  const period = after && settle("expire.after", after, readDuration, answers);
  return {
    after: period && period !== FOREVER ? toInterval(period) : undefined,
    beyondNewest: beyondNewest && settle("expire.beyondNewest", beyondNewest, readCount, answers),
    newest: keep.map((each) =>
      each.kind === "newest" ? settle("keep.newest", each.count, readCount, answers) : undefined,
    ),
  };
}

/** Worked out by the database beforehand, so that statements compare a bare column with a constant. */
async function withCutoffs(database: Database, groupSet: GroupSet): Promise<GroupSet> {
  const { rule, groups } = groupSet;
  if (!rule.age && !rule.at) return groupSet;
  const known = rule.cutoffs;
  const keyOf = (after: string | null | undefined): string => `${groupSet.now} ${after ?? ""}`;

  const missing = [...new Set(groups.map(({ after }) => after ?? null))].filter(
    (after) => !known.has(keyOf(after)),
  );
  if (missing.length > 0) {
    const now = sql`${text(groupSet.now)}::timestamptz`;
    const found = await autocommit(database, (tx) =>
      tx.rows<{ cutoff: string | null; at: string | null; after: string | null }>(sql`
        select after, (${rule.age?.bound(sql`${now} - after::interval`) ?? sql`null`})::text as cutoff,
          (${rule.at?.bound(now) ?? sql`null`})::text as at
        from unnest(${texts(missing)}) as after`),
    );
    for (const each of found) known.set(keyOf(each.after), each);
  }
  return {
    ...groupSet,
    atCutoff: known.get(keyOf(groups[0]?.after))?.at ?? undefined,
    groups: groups.map((group) => ({ ...group, cutoff: known.get(keyOf(group.after))?.cutoff ?? undefined })),
  };
}

export interface SettledPace {
  batchSize?: number;
  pauseMs: number;
  rowsPerRun?: number;
  replicaLagMs: number;
  mustWait?: boolean;
}

const DEFAULT_REPLICA_LAG_MS = 5_000;

export async function settlePace(database: Database, pace: Pace): Promise<SettledPace> {
  const { batchSize, pause, rowsPerRun, replicaLag, waitWhile } = pace;
  const answers = await askOnce(database, queriesOf([batchSize, pause, rowsPerRun, replicaLag, waitWhile]));
  return {
    batchSize: batchSize && settle("pace.batchSize", batchSize, readCount, answers),
    pauseMs: pause ? toMilliseconds(settle("pace.pause", pause, readPause, answers)) : 0,
    rowsPerRun: rowsPerRun && settle("pace.rowsPerRun", rowsPerRun, readCount, answers),
    replicaLagMs: replicaLag
      ? toMilliseconds(settle("pace.replicaLag", replicaLag, readDuration, answers))
      : DEFAULT_REPLICA_LAG_MS,
    mustWait: waitWhile && settle("pace.waitWhile", waitWhile, readSwitch, answers),
  };
}
