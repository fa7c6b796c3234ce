import { sql } from "drizzle-orm";
import { isSlowWhole, suggestGradually } from "../../checks/families.ts";
import type { OddRows } from "../../checks/odd-rows.ts";
import { countOddRows, describeOddRows } from "../../checks/odd-rows.ts";
import { asFailure, MOST_ERRORS, RetentionError, refused } from "../../core/errors.ts";
import { addCounts, addUp, sum } from "../../core/lists.ts";
import {
  type PlanReport,
  type PolicyPlan,
  type Selection,
  type Strategy,
  statusFrom,
} from "../../core/results.ts";
import type { Engine } from "../../engine/engine.ts";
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
import { findDue, notToBeDropped, uncountedOf } from "../../jobs/partition/due.ts";
import { previewPartitions } from "../../jobs/partition/preview.ts";
import { describeKeep, describePolicy } from "../../policy/describe.ts";
import type { Policy, PolicyFile } from "../../policy/types.ts";
import { formatDuration } from "../../policy/values/duration.ts";
import { displayName, readCatalog, type Table } from "../../postgres/catalog/catalog.ts";
import { type Database, type Transaction, withOptions } from "../../postgres/client/database.ts";
import { parseKey } from "../../postgres/keys.ts";
import { tableNamed } from "../../rule/binder.ts";
import { leavesDatabase, type Rule, reachesOutside } from "../../rule/rule.ts";
import { settlePace } from "../../rule/settle.ts";
import { holdOf, judge, tableSize } from "../../run/guard.ts";
import { emptyResult } from "../../run/report.ts";
import { readRule, warningsOf } from "../../run/rules.ts";
import { selectPolicies } from "../../run/select.ts";
import { TABLE_BUDGET } from "../../state/budgets.ts";
import { isAccepted, UNKNOWN_DATABASE } from "../../state/databases.ts";
import { mayRead, schemaExists } from "../../state/migrate.ts";
import { describeInherited, inheritedPause, isPaused, readLeftPauses } from "../../state/pauses.ts";
import { warningOfDenials } from "./allowed.ts";
import { conditionsOf } from "./conditions.ts";
import { asIfAsked } from "./erasure.ts";
import {
  countFamilies,
  countKept,
  countResources,
  type Impact,
  reachedOf,
  resourcesOf,
  treeOf,
  writtenKeeps,
} from "./impact.ts";
import { planRow } from "./row.ts";
import { statementsOf } from "./statements.ts";

interface PlanRequest extends Selection {
  /** One row, as a user types its key. */
  key?: string;
  /** In place of the database's clock. */
  at?: string;
}

/** A policy's plan, before the words for the policy are added. */
type Counted = Omit<PolicyPlan, "rule" | "undo">;

/** What a run would do, from the same SQL. Each policy is counted as if it ran alone. Writes nothing. */
export async function plan(engine: Engine, request: PlanRequest): Promise<PlanReport> {
  const { file } = engine;
  const { group, tenant, key, at } = request;
  const selected = selectPolicies(file, request);
  const database = withOptions(engine.database, { readOnly: true });
  if (key !== undefined) await requireOneTable(database, selected, request);
  const [clock] = await database.transaction((tx) => tx.rows<{ now: string }>(sql`select now()::text`));
  if (!clock) throw new RetentionError("transient", "The database did not tell the time.");
  const asOf = { group, tenant, now: at ?? clock.now };

  async function planPolicy(policy: Policy): Promise<Counted> {
    if (policy.enabled === false) return emptyResult(policy.name, "disabled");
    try {
      const rule = await readRule(engine, policy, asOf, true);
      return await (key === undefined
        ? planRule(database, file, rule, asOf)
        : planKey(database, file, rule, asOf, key));
    } catch (thrown) {
      const { kind, message } = asFailure(thrown);
      return emptyResult(policy.name, kind === "refused" ? "refused" : "failed", [message]);
    }
  }

  const policies: PolicyPlan[] = [];
  for (const policy of selected) {
    const words = { rule: describePolicy(policy), undo: policy.undo && formatDuration(policy.undo) };
    policies.push({ ...(await planPolicy(policy)), ...words });
  }
  return { runId: null, at, policies };
}

/** The same key in two tables names two rows that have nothing to do with each other. */
async function requireOneTable(
  database: Database,
  policies: Policy[],
  { group, tenant }: Selection,
): Promise<void> {
  if ((group ?? tenant) !== undefined) throw refused("A key names one row, so it takes no group or tenant.");
  const tables = await database.transaction(async (tx) => {
    const catalog = await readCatalog(tx);
    const found = new Set<Table | undefined>();
    for (const { table } of policies) found.add(await tableNamed(catalog, table));
    return [...found].filter(Boolean);
  });
  if (tables.length > 1)
    throw refused("A key names a row of one table, and these policies have several. Name the policy.");
}

async function isPausedIfKnown(
  tx: Transaction,
  file: PolicyFile,
  policy: Policy,
  warnings: Set<string>,
): Promise<boolean> {
  if (!(await schemaExists(tx))) return false;
  const paused = await warningOfDenials(warnings)(tx, "whether it is paused", async (inner) => {
    const inherited = await inheritedPause(inner, await readLeftPauses(inner, file), policy);
    if (inherited) warnings.add(describeInherited(inherited));
    return inherited !== undefined || isPaused(inner, policy.name);
  });
  return paused === true;
}

function planKey(
  database: Database,
  file: PolicyFile,
  rule: Rule,
  { now }: AsOf,
  typed: string,
): Promise<Counted> {
  const warnings = new Set<string>();
  const ifAllowed = warningOfDenials(warnings);
  return database.transaction(async (tx) => {
    const key = await parseKey(tx, rule.table, typed);
    const applied = rule.policy.onRequest ? await asIfAsked(tx, file, rule, key) : rule;
    const { row, blockers } = await planRow(tx, applied, now, key, ifAllowed);
    const paused = await isPausedIfKnown(tx, file, rule.policy, warnings);
    return {
      ...emptyResult(rule.policy.name, statusFrom({ paused })),
      rows: Number(row.verdict === "due" && !paused),
      blocked: Number(row.verdict === "blocked"),
      blockers,
      warnings: [...warnings],
      row,
    };
  });
}

async function planRule(database: Database, file: PolicyFile, rule: Rule, asOf: AsOf): Promise<Counted> {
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
  const mayBeCopy = async (tx: Transaction) => (await mayRead(tx, "databases")) && !(await isAccepted(tx));
  if (reachesOutside(rule) && (await database.transaction(mayBeCopy))) budgets.push(UNKNOWN_DATABASE);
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
