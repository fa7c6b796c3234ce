import { addUp } from "../lists.ts";
import { type Cohort, type GroupFailure, settleGroups } from "../postgres/cohort.ts";
import { type Backlog, countMatches, readBacklog } from "../postgres/count.ts";
import { inside, type Transaction } from "../postgres/database.ts";
import { type Group, groupLabel, readGroups, type Scope } from "../postgres/groups.ts";
import type { Rule } from "../postgres/rule.ts";
import type { LogEntry } from "../state/log.ts";

/** A run's scope and clock. */
export type Viewpoint = Scope & { now: string };

export interface Survey {
  /** False where lookups switch every group off. */
  enabled: boolean;
  failures: GroupFailure[];
}

/** Shows `visit` every group in scope, with its lookups read. */
export async function survey(
  tx: Transaction,
  rule: Rule,
  viewpoint: Viewpoint,
  visit: (cohort: Cohort) => Promise<void>,
): Promise<Survey> {
  const failures: GroupFailure[] = [];
  let [seen, visited] = [false, false];
  for await (const groups of readGroups(tx, rule, viewpoint)) {
    const settled = await settleGroups(inside(tx), rule, viewpoint.now, groups);
    failures.push(...settled.failures);
    for (const cohort of settled.cohorts) await visit(cohort);
    seen = true;
    visited ||= settled.cohorts.length > 0;
  }
  return { enabled: !seen || visited || failures.length > 0, failures };
}

export interface CountedGroup extends Group {
  matched: number;
}

/** The cohort's groups that have matching rows. */
export async function countGroups(tx: Transaction, cohort: Cohort): Promise<CountedGroup[]> {
  const counts = await countMatches(tx, cohort);
  return [...counts].flatMap(([{ values, size }, matched]) =>
    matched > 0 ? [{ values, size, matched }] : [],
  );
}

export const NO_BACKLOG: Backlog = { rows: 0, blockers: [] };

export async function addBacklog(tx: Transaction, cohort: Cohort, sofar: Backlog): Promise<Backlog> {
  const { rows, blockers, oldest } = await readBacklog(tx, cohort);
  const isOlder = oldest && (!sofar.oldest || Date.parse(oldest.date) < Date.parse(sofar.oldest.date));
  return {
    rows: sofar.rows + rows,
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
