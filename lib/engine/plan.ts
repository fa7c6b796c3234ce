import { type SQL, sql } from "drizzle-orm";
import { PgDialect } from "drizzle-orm/pg-core";
import { addUp, sum } from "../lists.ts";
import { RetentionError } from "../policy/errors.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";
import { batchStatements, matchingRows } from "../postgres/batch.ts";
import { displayName } from "../postgres/catalog.ts";
import { type Database, type Transaction, withOptions } from "../postgres/database.ts";
import { asFailure, DatabaseError } from "../postgres/failure.ts";
import { countCascaded, countKept, countResources, countUpdated } from "../postgres/impact.ts";
import { leavesDatabase, type Rule } from "../postgres/rule.ts";
import { confine } from "../postgres/scope.ts";
import { countOddRows, describeOddRows, type OddRows } from "../postgres/warnings/rows.ts";
import { TABLE_BUDGET } from "../state/budgets.ts";
import { schemaExists } from "../state/migrate.ts";
import { isPaused } from "../state/pauses.ts";
import { holdOf, judge, tableSize } from "./guard.ts";
import { settlePace } from "./pace.ts";
import type { Engine } from "./ports.ts";
import { emptyResult, MOST_ERRORS } from "./report.ts";
import type { PlanDetail, PlanReport, PolicyPlan, PolicyStatus, Selection } from "./reports.ts";
import { requireRule, warningsOf } from "./rule.ts";
import { selectPolicies } from "./select.ts";
import { chooseSearch, type Search } from "./split.ts";
import {
  addBacklog,
  type CountedGroup,
  countGroups,
  describeFailure,
  NO_BACKLOG,
  survey,
  type Viewpoint,
} from "./survey.ts";

/** What a run would do, from the same SQL. Each policy is counted as if it ran alone. Writes nothing. */
export async function plan(engine: Engine, selection: Selection): Promise<PlanReport> {
  const { file } = engine;
  const selected = selectPolicies(file, selection);
  const database = withOptions(engine.database, { readOnly: true });
  const [clock] = await database.transaction((tx) => tx.rows<{ now: string }>(sql`select now()::text`));
  if (!clock) throw new RetentionError("transient", "The database did not tell the time.");
  const viewpoint = { group: selection.group, tenant: selection.tenant, now: clock.now };

  async function planPolicy(policy: Policy): Promise<PolicyPlan> {
    if (policy.enabled === false) return emptyResult(policy.name, "disabled");
    try {
      const rule = await database.transaction((tx) => requireRule(tx, file, policy, true));
      return await planRule(database, file, confine(rule, viewpoint), viewpoint);
    } catch (thrown) {
      const { kind, message } = asFailure(thrown);
      return emptyResult(policy.name, kind === "refused" ? "refused" : "failed", [message]);
    }
  }

  const policies: PolicyPlan[] = [];
  for (const policy of selected) policies.push(await planPolicy(policy));
  return { runId: null, policies };
}

async function planRule(
  database: Database,
  file: PolicyFile,
  rule: Rule,
  viewpoint: Viewpoint,
): Promise<PolicyPlan> {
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

  const groups: CountedGroup[] = [];
  const found: Pick<PlanDetail, "kept" | "reached" | "resources"> = {
    kept: policy.keep.map(() => 0),
    reached: [],
    resources: [],
  };
  const odd: OddRows[] = [];
  let backlog = NO_BACKLOG;
  let shown: { search: Search; statements: SQL[] } | undefined;
  const { enabled, failures } = await survey(database, rule, viewpoint, async (tx, cohort) => {
    const sample = { ...cohort, groups: cohort.groups.slice(0, 2) };
    shown ??= {
      search: await chooseSearch(tx, cohort, pace),
      statements: [matchingRows(sample), ...batchStatements(sample)],
    };
    groups.push(...(await countGroups(tx, cohort)));
    backlog = await addBacklog(tx, cohort, backlog);
    odd.push(...(await countOddRows(tx, cohort)));
    const kept = await countKept(tx, cohort);
    found.kept = found.kept.map((rows, index) => rows + (kept[index] ?? 0));
    const cascaded = await ifAllowed(tx, "what the delete cascades to", (inner) =>
      countCascaded(inner, cohort),
    );
    found.reached = addUp("rows", [
      ...found.reached,
      ...(cascaded ?? []),
      ...(await countUpdated(tx, cohort)),
    ]);
    found.resources = addUp("count", [...found.resources, ...(await countResources(tx, cohort))]);
  });
  if (!enabled) return emptyResult(policy.name, "disabled");

  const { guard } = rule;
  const budgets = guard ? await database.transaction((tx) => judge(tx, table, guard, groups)) : [];
  const tableBudget = budgets.find(({ group }) => group === TABLE_BUDGET);
  const matched = sum(groups.map((group) => group.matched));
  const holds = budgets.filter(({ held }) => held).map(holdOf);
  const rows = Math.min(backlog.rows, pace.rowsPerRun ?? Infinity);
  const paused = await database.transaction(
    async (tx) =>
      (await schemaExists(tx)) &&
      ifAllowed(tx, "whether it is paused", (inner) => isPaused(inner, policy.name)),
  );
  const verdicts: [PolicyStatus, unknown][] = [
    ["paused", paused],
    ["failed", failures.length],
    ["held", holds.length],
    ["behind", rows < backlog.rows],
  ];

  return {
    name: policy.name,
    status: verdicts.find(([, applies]) => applies)?.[0] ?? "done",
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
      ...found,
      oldest: backlog.oldest,
      guardLimit: tableBudget?.allowed,
      strategy: leavesDatabase(rule) ? "keys" : (shown?.search ?? "groups"),
      sql: shown?.statements.map(render) ?? [],
    },
  };
}

/** With its values in place, and without the indentation of the code that built it. */
function render(statement: SQL): string {
  const { sql: text, params } = new PgDialect().sqlToQuery(statement);
  const literal = (value: unknown): string =>
    value === null ? "null" : `'${String(value).replaceAll("'", "''")}'`;
  const lines = text.replace(/\$(\d+)(?=::)/g, (whole, at: string) =>
    Number(at) > params.length ? whole : literal(params[Number(at) - 1]),
  );
  return lines.replace(/\n\s*/g, "\n  ").replace("\n  ", "\n").trim();
}
