import { sql } from "drizzle-orm";
import { asFailure, RetentionError, refused } from "../../core/errors.ts";
import { type PlanReport, type PolicyPlan, type Selection, statusFrom } from "../../core/results.ts";
import type { Engine } from "../../engine/engine.ts";
import type { AsOf } from "../../engine/survey.ts";
import { searchPerson } from "../../jobs/erasure/search.ts";
import type { Sweep } from "../../jobs/orphans/compare.ts";
import { sweepOf } from "../../jobs/orphans/compare.ts";
import { describeMentions } from "../../jobs/orphans/mentions.ts";
import { previewOrphans } from "../../jobs/orphans/preview.ts";
import { describePolicy } from "../../policy/describe.ts";
import type { Policy, PolicyFile } from "../../policy/types.ts";
import { formatDuration } from "../../policy/values/duration.ts";
import { readCatalog, type Table } from "../../postgres/catalog/catalog.ts";
import { type Database, withOptions } from "../../postgres/client/database.ts";
import { parseKey } from "../../postgres/keys.ts";
import { tableNamed } from "../../rule/binder.ts";
import type { Rule } from "../../rule/rule.ts";
import { settlePace } from "../../rule/settle.ts";
import { holdOf } from "../../run/guard.ts";
import { emptyResult } from "../../run/report.ts";
import { readRule } from "../../run/rules.ts";
import { selectPolicies } from "../../run/select.ts";
import { warningOfDenials } from "./allowed.ts";
import { asIfAsked } from "./erasure.ts";
import { planRow } from "./row.ts";
import { planRule } from "./rule.ts";
import type { Counted } from "./standing.ts";
import { holdOnCopy, isPausedIfKnown } from "./standing.ts";
import { fileAt } from "./time.ts";

interface PlanRequest extends Selection {
  /** One row, as a user types its key. */
  key?: string;
  /** In place of the database's clock. */
  at?: string;
  /** Looks through the whole database for a person's values, or for orphans. */
  search?: boolean;
}

/** What a run would do, from the same SQL. Each policy is counted as if it ran alone. Writes nothing. */
export async function plan(given: Engine, request: PlanRequest): Promise<PlanReport> {
  const { group, tenant, key, at, search } = request;
  const file = at === undefined ? given.file : fileAt(given.file, at);
  const engine = { ...given, file };
  const selected = selectPolicies(file, request).filter(({ orphans, onRequest }) =>
    key === undefined ? !search || orphans : search ? onRequest : !orphans,
  );
  if (search && selected.length === 0)
    throw refused("A search needs a policy with orphans, or one with onRequest and the key of a row.");
  const database = withOptions(engine.database, { readOnly: true });
  if (key !== undefined) await requireOneTable(database, selected, request);
  const [clock] = await database.transaction((tx) => tx.rows<{ now: string }>(sql`select now()::text`));
  if (!clock) throw new RetentionError("transient", "The database did not tell the time.");
  const asOf = { group, tenant, now: at ?? clock.now };

  async function planPolicy(policy: Policy): Promise<Counted> {
    if (policy.enabled === false) return emptyResult(policy.name, "disabled");
    try {
      const rule = await readRule(engine, policy, asOf, true);
      const onSearch = search
        ? (share: number) => engine.observe({ type: "progress", runId: "", policy: policy.name, share })
        : undefined;
      const sweep = sweepOf(rule);
      if (sweep) return await planOrphans({ ...engine, database }, sweep, asOf, onSearch);
      if (key === undefined) return await planRule(database, file, rule, asOf);

      const counted = await planKey(database, file, rule, asOf, key);
      return onSearch ? { ...counted, search: await searchPerson(database, rule, key, onSearch) } : counted;
    } catch (thrown) {
      const { kind, message } = asFailure(thrown);
      return emptyResult(policy.name, kind === "refused" ? "refused" : "failed", [message]);
    }
  }

  const policies: PolicyPlan[] = [];
  for (const policy of selected) {
    const words = {
      rule: describePolicy(given.file.policies.find(({ name }) => name === policy.name) ?? policy),
      undo: policy.undo && formatDuration(policy.undo),
    };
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

async function planOrphans(
  engine: Engine,
  sweep: Sweep,
  { now }: AsOf,
  onSearch?: (share: number) => void,
): Promise<Counted> {
  const { database, file } = engine;
  const { rule } = sweep;
  const preview = await previewOrphans(engine, sweep, now, onSearch);
  if (!preview) return emptyResult(rule.policy.name, "disabled");

  const { orphans, search } = preview;
  const warnings = new Set<string>();
  const paused = await database.transaction((tx) => isPausedIfKnown(tx, file, rule.policy, warnings));
  const holds = [...preview.holds, ...(await holdOnCopy(database, rule))].map(holdOf);
  const errors = search && !search.ok ? [describeMentions(search)] : [];
  const { rowsPerRun = Infinity } = await settlePace(database, rule.policy.pace);
  return {
    ...emptyResult(
      rule.policy.name,
      statusFrom({ refused: errors.length, paused, held: holds.length }),
      errors,
    ),
    rows: paused || errors.length > 0 ? 0 : Math.min(orphans.due, rowsPerRun),
    warnings: [...warnings],
    ...{ holds, orphans, search },
  };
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
