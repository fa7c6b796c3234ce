import { isSlowWhole, suggestGradually } from "../../checks/families.ts";
import type { OddRows } from "../../checks/odd-rows.ts";
import { countOddRows, describeOddRows } from "../../checks/odd-rows.ts";
import { MOST_ERRORS } from "../../core/errors.ts";
import { addCounts, addUp, sum } from "../../core/lists.ts";
import type { Strategy } from "../../core/results.ts";
import { statusFrom } from "../../core/results.ts";
import { tableSize } from "../../engine/allowance.ts";
import { chooseSource } from "../../engine/sources/index.ts";
import type { AsOf } from "../../engine/survey.ts";
import {
  addBacklog,
  addMatches,
  describeFailure,
  NO_BACKLOG,
  noMatches,
  survey,
} from "../../engine/survey.ts";
import { judgeNotices, previewNotices } from "../../jobs/notice/ahead.ts";
import { findDue, notToBeDropped, uncountedOf } from "../../jobs/partition/due.ts";
import { previewPartitions } from "../../jobs/partition/preview.ts";
import { describeKeep } from "../../policy/describe.ts";
import type { PolicyFile } from "../../policy/types.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import type { Database } from "../../postgres/client/database.ts";
import type { Rule } from "../../rule/rule.ts";
import { leavesDatabase } from "../../rule/rule.ts";
import { settlePace } from "../../rule/settle.ts";
import { holdOf, judge } from "../../run/guard.ts";
import { emptyResult } from "../../run/report.ts";
import { warningsOf } from "../../run/rules.ts";
import { TABLE_BUDGET } from "../../state/budgets.ts";
import { warningOfDenials } from "./allowed.ts";
import { conditionsOf } from "./conditions.ts";
import type { Impact } from "./impact.ts";
import {
  countFamilies,
  countKept,
  countResources,
  reachedOf,
  resourcesOf,
  treeOf,
  writtenKeeps,
} from "./impact.ts";
import type { Counted } from "./standing.ts";
import { holdOnCopy, isPausedIfKnown } from "./standing.ts";
import { statementsOf } from "./statements.ts";

export async function planRule(
  database: Database,
  file: PolicyFile,
  rule: Rule,
  asOf: AsOf,
): Promise<Counted> {
  const { policy, table } = rule;
  const pace = await settlePace(database, policy.pace);
  const warnings = new Set(await database.transaction((tx) => warningsOf(tx, file, rule)));
  const ifAllowed = warningOfDenials(warnings);

  const due = await findDue(database, rule, asOf);
  const { narrowing, rows: estimated = 0 } = due ? uncountedOf(due) : {};
  const matches = { ...noMatches(), estimated };
  const impact: Impact = { rows: {}, resources: {} };
  const keeps = writtenKeeps(rule);
  let kept = keeps.map(() => 0);
  const odd: OddRows[] = [];
  let backlog = { ...NO_BACKLOG, rows: estimated };
  let shown: { search: Strategy; statements: string[] } | undefined;
  const { enabled, failures } = await survey(database, { ...rule, narrowing }, asOf, async (tx, groupSet) => {
    const sample = { ...groupSet, groups: groupSet.groups.slice(0, 2) };
    if (!shown) {
      const search = await chooseSource(tx, groupSet, pace, due && (await notToBeDropped(tx, rule, due)));
      shown = { search, statements: statementsOf(sample, { search, pace, due }) };
    }
    await addMatches(tx, groupSet, matches);
    backlog = await addBacklog(tx, groupSet, backlog);
    odd.push(...(await countOddRows(tx, groupSet)));
    const held = await countKept(tx, groupSet);
    kept = kept.map((rows, index) => rows + (held[index] ?? 0));
    const families = await ifAllowed(tx, "what the delete cascades to", (inner) =>
      countFamilies(inner, groupSet),
    );
    impact.rows = addCounts(impact.rows, families?.rows ?? {});
    if ((families?.largest?.rows ?? 0) > (impact.largest?.rows ?? 0)) impact.largest = families?.largest;
    impact.resources = addCounts(impact.resources, await countResources(tx, groupSet));
  });
  if (!enabled) return emptyResult(policy.name, "disabled");

  const { largest } = impact;
  if (largest && isSlowWhole(rule, largest.rows))
    warnings.add(suggestGradually(`the family of row ${largest.key} has`, largest.rows));

  const { guard } = rule;
  const { budgets = [] } = guard ? await database.transaction((tx) => judge(tx, rule, guard, matches)) : {};
  const notice = policy.notice && (await previewNotices(database, rule, policy.notice, asOf));
  budgets.push(
    ...(await judgeNotices(database, rule, notice?.toTell ?? 0, [])),
    ...(await holdOnCopy(database, rule)),
  );
  const tableBudget = budgets.find(({ group }) => group === TABLE_BUDGET);
  const matched = estimated + sum(matches.groups.map((group) => group.matched));
  const holds = budgets.filter(({ held }) => held).map(holdOf);
  const rows = Math.min(backlog.rows, pace.rowsPerRun ?? Infinity);
  const paused = await database.transaction((tx) => isPausedIfKnown(tx, file, policy, warnings));
  return {
    name: policy.name,
    status: statusFrom({ paused, failed: failures.length, held: holds.length, behind: rows < backlog.rows }),
    rows: paused ? 0 : rows,
    blocked: backlog.blocked,
    failed: 0,
    blockers: backlog.blockers,
    holds,
    errors: failures.slice(0, MOST_ERRORS).map(describeFailure),
    warnings: [...warnings, ...addUp("rows", odd).map(describeOddRows)],
    detail: {
      table: displayName(table),
      tableRows: tableBudget?.size ?? (await database.transaction((tx) => tableSize(tx, table, 2 * matched))),
      matched,
      kept: kept.slice(0, policy.keep.length),
      keptByTable: keeps
        .map((keep, index) => ({ rule: describeKeep(keep), rows: kept[index] ?? 0 }))
        .slice(policy.keep.length),
      reached: reachedOf(rule, impact),
      family: treeOf(rule, impact),
      largest: impact.largest,
      resources: resourcesOf(rule, impact.resources),
      partitions: due && (await previewPartitions(database, rule, asOf.now, due)),
      oldest: backlog.oldest,
      notice,
      guardLimit: tableBudget?.allowed,
      ...conditionsOf(file, rule, asOf, pace),
      strategy:
        rule.requests && !leavesDatabase(rule)
          ? "requests"
          : leavesDatabase(rule)
            ? "keys"
            : (shown?.search ?? "groups"),
      sql: shown?.statements ?? [],
    },
  };
}
