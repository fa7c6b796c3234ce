import { sql } from "drizzle-orm";
import { isSlowWhole, suggestGradually } from "../../checks/families.ts";
import { countOddRows, describeOddRows, type OddRows } from "../../checks/odd-rows.ts";
import { asFailure, RetentionError } from "../../core/errors.ts";
import { addCounts, addUp, sum } from "../../core/lists.ts";
import {
  type PlanReport,
  type PolicyPlan,
  type Selection,
  type Strategy,
  statusFrom,
} from "../../core/results.ts";
import { estimatedRows, findDue, withoutEstimated } from "../../partitions/due.ts";
import { previewPartitions } from "../../partitions/preview.ts";
import type { Policy, PolicyFile } from "../../policy/types.ts";
import { displayName } from "../../postgres/catalog/catalog.ts";
import { type Database, type Transaction, withOptions } from "../../postgres/client/database.ts";
import { DatabaseError } from "../../postgres/client/errors.ts";
import { leavesDatabase, type Rule } from "../../postgres/rule/rule.ts";
import { settlePace } from "../../postgres/rule/settle.ts";
import type { Engine } from "../../run/engine.ts";
import { holdOf, judge, tableSize } from "../../run/guard.ts";
import { emptyResult, MOST_ERRORS } from "../../run/report.ts";
import { readRule, warningsOf } from "../../run/rules.ts";
import { selectPolicies } from "../../run/select.ts";
import {
  type AsOf,
  addBacklog,
  addMatches,
  describeFailure,
  NO_BACKLOG,
  noMatches,
  survey,
} from "../../run/survey.ts";
import { chooseSource } from "../../sources/index.ts";
import { TABLE_BUDGET } from "../../state/budgets.ts";
import { schemaExists } from "../../state/migrate.ts";
import { isPaused } from "../../state/pauses.ts";
import { conditionsOf } from "./conditions.ts";
import {
  countFamilies,
  countKept,
  countResources,
  type Impact,
  reachedOf,
  resourcesOf,
  treeOf,
} from "./impact.ts";
import { statementsOf } from "./statements.ts";

/** What a run would do, from the same SQL. Each policy is counted as if it ran alone. Writes nothing. */
export async function plan(engine: Engine, selection: Selection): Promise<PlanReport> {
  const { file } = engine;
  const selected = selectPolicies(file, selection);
  const database = withOptions(engine.database, { readOnly: true });
  const [clock] = await database.transaction((tx) => tx.rows<{ now: string }>(sql`select now()::text`));
  if (!clock) throw new RetentionError("transient", "The database did not tell the time.");
  const asOf = { group: selection.group, tenant: selection.tenant, now: clock.now };

  async function planPolicy(policy: Policy): Promise<PolicyPlan> {
    if (policy.enabled === false) return emptyResult(policy.name, "disabled");
    try {
      return await planRule(database, file, await readRule(engine, policy, asOf, true), asOf);
    } catch (thrown) {
      const { kind, message } = asFailure(thrown);
      return emptyResult(policy.name, kind === "refused" ? "refused" : "failed", [message]);
    }
  }

  const policies: PolicyPlan[] = [];
  for (const policy of selected) policies.push(await planPolicy(policy));
  return { runId: null, policies };
}

async function planRule(database: Database, file: PolicyFile, rule: Rule, asOf: AsOf): Promise<PolicyPlan> {
  const { policy, table } = rule;
  const pace = await settlePace(database, policy.pace);
  const warnings = new Set(await database.transaction((tx) => warningsOf(tx, file, rule)));
  /** A role that may read the policy's tables still gets its plan. */
  async function ifAllowed<T>(
    tx: Transaction,
    what: string,
    work: (tx: Transaction) => Promise<T>,
  ): Promise<T | undefined> {
    try {
      return await tx.savepoint(work);
    } catch (error) {
      if (!(error instanceof DatabaseError) || error.code !== "42501") throw error;
      warnings.add(`This role cannot tell ${what}: ${error.message}`);
      return undefined;
    }
  }

  const due = await findDue(database, rule, asOf);
  const estimated = estimatedRows(due);
  const matches = { ...noMatches(), estimated };
  const impact: Impact = { rows: {}, resources: {} };
  let kept = policy.keep.map(() => 0);
  const odd: OddRows[] = [];
  let backlog = { ...NO_BACKLOG, rows: estimated };
  let shown: { search: Strategy; statements: string[] } | undefined;
  const { enabled, failures } = await survey(
    database,
    withoutEstimated(rule, due),
    asOf,
    async (tx, groupSet) => {
      const sample = { ...groupSet, groups: groupSet.groups.slice(0, 2) };
      shown ??= {
        search: await chooseSource(tx, groupSet, pace),
        statements: statementsOf(sample),
      };
      await addMatches(tx, groupSet, matches);
      backlog = await addBacklog(tx, groupSet, backlog);
      odd.push(...(await countOddRows(tx, groupSet)));
      const held = await countKept(tx, groupSet);
      kept = kept.map((rows, index) => rows + (held[index] ?? 0));
      const families = await ifAllowed(tx, "what the delete cascades to", (inner) =>
        countFamilies(inner, groupSet),
      );
      for (const { rows, largest } of families ?? []) {
        impact.rows = addCounts(impact.rows, rows);
        if (largest && largest.rows > (impact.largest?.rows ?? 0)) impact.largest = largest;
      }
      impact.resources = addCounts(impact.resources, await countResources(tx, groupSet));
    },
  );
  if (!enabled) return emptyResult(policy.name, "disabled");

  const { largest } = impact;
  if (largest && isSlowWhole(rule, largest.rows))
    warnings.add(suggestGradually(`the family of row ${largest.key} has`, largest.rows));

  const { guard } = rule;
  const budgets = guard ? await database.transaction((tx) => judge(tx, rule, guard, matches)) : [];
  const tableBudget = budgets.find(({ group }) => group === TABLE_BUDGET);
  const matched = estimated + sum(matches.groups.map((group) => group.matched));
  const holds = budgets.filter(({ held }) => held).map(holdOf);
  const rows = Math.min(backlog.rows, pace.rowsPerRun ?? Infinity);
  const paused = await database.transaction(
    async (tx) =>
      (await schemaExists(tx)) &&
      ifAllowed(tx, "whether it is paused", (inner) => isPaused(inner, policy.name)),
  );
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
      kept,
      reached: reachedOf(rule, impact),
      family: treeOf(rule, impact),
      largest: impact.largest,
      resources: resourcesOf(rule, impact.resources),
      partitions: due && (await previewPartitions(database, rule, asOf.now, due)),
      oldest: backlog.oldest,
      guardLimit: tableBudget?.allowed,
      ...conditionsOf(file, rule, asOf, pace),
      strategy: leavesDatabase(rule) ? "keys" : (shown?.search ?? "groups"),
      sql: shown?.statements ?? [],
    },
  };
}
