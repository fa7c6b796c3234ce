import { addCounts, addUp, chunks } from "../core/lists.ts";
import type { Database, Transaction } from "../postgres/client/database.ts";
import { autocommit } from "../postgres/client/database.ts";
import { blame } from "../rule/blame.ts";
import { type Backlog, countMatches, readBacklog } from "../rule/count.ts";
import { countGuarded } from "../rule/family/census.ts";
import { type Group, groupLabel, readGroups, type Scope } from "../rule/groups.ts";
import type { GroupSet, Rule } from "../rule/rule.ts";
import { type GroupFailure, settleGroups } from "../rule/settle.ts";
import type { LogEntry } from "../state/log.ts";

/** A run's scope and clock. */
export type AsOf = Scope & { now: string };

export interface Survey {
  /** False where lookups switch every group off. */
  enabled: boolean;
  failures: GroupFailure[];
}

const GROUPS_AT_A_TIME = 200;

/** Shows `visit` every group in scope, with its lookups read: a few at a time, each in a short transaction. */
export async function survey(
  database: Database,
  rule: Rule,
  asOf: AsOf,
  visit: (tx: Transaction, groupSet: GroupSet) => Promise<void>,
): Promise<Survey> {
  const failures: GroupFailure[] = [];
  let visited = false;
  try {
    const groups = await readGroups(database, rule, asOf);
    for (const some of chunks(groups, GROUPS_AT_A_TIME)) {
      const settled = await settleGroups(database, rule, asOf.now, some);
      failures.push(...settled.failures);
      for (const groupSet of settled.groupSets) await autocommit(database, (tx) => visit(tx, groupSet));
      visited ||= settled.groupSets.length > 0;
    }
    return { enabled: groups.length === 0 || visited || failures.length > 0, failures };
  } catch (error) {
    throw await blame(database, rule, error);
  }
}

export interface CountedGroup extends Group {
  matched: number;
}

/** The group set's groups that have matching rows. */
async function countGroups(tx: Transaction, groupSet: GroupSet): Promise<CountedGroup[]> {
  const counts = await countMatches(tx, groupSet);
  return [...counts].flatMap(([{ values, size }, matched]) =>
    matched > 0 ? [{ values, size, matched }] : [],
  );
}

/** What the guard judges. `family` is as `countGuarded` gives it. */
export interface Matches {
  groups: CountedGroup[];
  family: Record<string, number>;
  /** More rows, in partitions that are too large to count. */
  estimated?: number;
}

export const noMatches = (): Matches => ({ groups: [], family: {} });

export async function addMatches(tx: Transaction, groupSet: GroupSet, sofar: Matches): Promise<void> {
  sofar.groups.push(...(await countGroups(tx, groupSet)));
  sofar.family = addCounts(sofar.family, await countGuarded(tx, groupSet));
}

export const NO_BACKLOG: Backlog = { rows: 0, blocked: 0, blockers: [] };

export async function addBacklog(tx: Transaction, groupSet: GroupSet, sofar: Backlog): Promise<Backlog> {
  const { rows, blocked, blockers, oldest } = await readBacklog(tx, groupSet);
  const isOlder = oldest && (!sofar.oldest || Date.parse(oldest.date) < Date.parse(sofar.oldest.date));
  return {
    rows: sofar.rows + rows,
    blocked: sofar.blocked + blocked,
    blockers: addUp("rows", [...sofar.blockers, ...blockers]),
    oldest: isOlder ? oldest : sofar.oldest,
  };
}

export function describeFailure({ group, error }: GroupFailure): string {
  const label = groupLabel(group.values);
  return label === undefined ? error.message : `group ${label}: ${error.message}`;
}

export const failureEntry = ({ group, error }: GroupFailure): LogEntry => ({
  group: groupLabel(group.values),
  tenant: group.tenant,
  rows: 0,
  durationMs: 0,
  error: error.message,
});
