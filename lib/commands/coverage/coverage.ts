import { sql } from "drizzle-orm";
import { bindExemptions } from "../../checks/exemptions.ts";
import { RetentionError } from "../../core/errors.ts";
import { groupBy } from "../../core/lists.ts";
import type { Engine } from "../../engine/engine.ts";
import { kindOf } from "../../policy/action.ts";
import { describePolicy, keptRows } from "../../policy/describe.ts";
import type { Policy, PolicyFile } from "../../policy/types.ts";
import { formatDuration } from "../../policy/values/duration.ts";
import { type Catalog, fullName, readCatalog, type Table } from "../../postgres/catalog/catalog.ts";
import { tableSizes } from "../../postgres/catalog/largest.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { bindPolicies } from "../../rule/bind-all.ts";
import { tableNamed } from "../../rule/binder.ts";
import type { Rule } from "../../rule/rule.ts";
import { type Decision, decisionsOf } from "./decisions.ts";
import type { CoverageReport, CoverageStatus, CoveringPolicy, Shortfall, TableCoverage } from "./report.ts";

/** Every table, and what the file decides about its rows. It reads the catalog, and no row. */
export function coverage({ database, file }: Engine): Promise<CoverageReport> {
  return database.transaction((tx) => readCoverage(tx, file), { readOnly: true });
}

function whyIdle({ enabled, onRequest }: Policy): Shortfall | undefined {
  if (enabled === false) return "disabled";
  return onRequest && "on-request";
}

/** A decision, with the policy that makes it and that policy's own table. */
type Made = Decision & { policy: Policy; root: Table };

async function readCoverage(tx: Transaction, file: PolicyFile): Promise<CoverageReport> {
  const [place] = await tx.rows<{ database: string; asOf: string }>(
    sql`select current_database() as database, to_json(now()) as "asOf"`,
  );
  if (!place) throw new RetentionError("transient", "The database did not tell the time.");
  const catalog = await readCatalog(tx);
  const sizes = await tableSizes(tx);
  const tables = new Map(
    (await catalog.tables(sizes.map(({ oid }) => oid))).map((table) => [table.oid, table]),
  );
  const bound = await bindPolicies(
    tx,
    catalog,
    file,
    file.policies.filter(({ enabled }) => enabled !== false),
  );
  const exempt = await bindExemptions(catalog, file);
  const decisions = groupBy(
    await decide(
      catalog,
      file,
      bound.rules.filter(({ policy }) => !policy.onRequest),
    ),
    ({ table }) => table.oid,
  );
  const facts = await factsOf(catalog, file);

  function describeTable(table: Table): Omit<TableCoverage, "bytes" | "rows"> {
    const own = decisions.get(table.oid) ?? [];
    const ofParts = table.descendants.flatMap((oid) => decisions.get(oid) ?? []);
    const deciding = own.filter(({ shortfall }) => !shortfall);
    const others = [...own.filter(({ shortfall }) => shortfall), ...ofParts].filter(
      ({ policy }) => !deciding.some((each) => each.policy === policy),
    );
    const stated = [table.oid, ...table.descendants].flatMap((oid) => facts.get(oid) ?? []);
    return {
      table: fullName(table),
      status: statusOf(deciding, exempt.reasons.has(table.oid)),
      policies: deciding.map(coveringPolicy),
      otherPolicies: [...new Map(others.map(({ policy, shortfall }) => [policy.name, shortfall]))].map(
        ([name, because = "one-part"]) => ({ name, because }),
      ),
      exempt: exempt.reasons.get(table.oid),
      keep: stated.flatMap(({ keep }) => keep.map((each) => ({ rule: keptRows(each), reason: each.reason }))),
      resources: stated.flatMap(({ resources }) =>
        resources.map((action) => kindOf(action).describe(action)),
      ),
    };
  }
  return {
    ...place,
    tables: sizes.flatMap(({ oid, bytes, rows }) => {
      const table = tables.get(oid);
      return table ? [{ ...describeTable(table), bytes, rows }] : [];
    }),
    onRequest: bound.rules.filter(({ policy }) => policy.onRequest).map(({ policy }) => inPlainWords(policy)),
    problems: [
      ...bound.problems,
      ...exempt.problems.filter(({ message }) => !bound.problems.some((each) => each.message === message)),
    ],
  };
}

async function decide(catalog: Catalog, file: PolicyFile, rules: Rule[]): Promise<Made[]> {
  const ruleOf = new Map(rules.map((rule) => [rule.policy, rule]));
  const made: Made[][] = [];
  for (const policy of file.policies.filter(({ orphans }) => !orphans)) {
    const rule = ruleOf.get(policy);
    const root = rule?.table ?? (await tableNamed(catalog, policy.table));
    if (!root) continue;
    const decisions: Decision[] = rule
      ? decisionsOf(rule)
      : [{ table: root, shortfall: whyIdle(policy) ?? "refused" }];
    made.push(decisions.map((decision) => ({ ...decision, policy, root })));
  }
  return made.flat();
}

/** The file's `tables`, by oid. */
async function factsOf(catalog: Catalog, { tables }: PolicyFile): Promise<Map<string, PolicyFile["tables"]>> {
  const oids = new Map<string, string | undefined>();
  for (const { name } of tables) oids.set(name, (await tableNamed(catalog, name))?.oid);
  return groupBy(tables, ({ name }) => oids.get(name) ?? "");
}

function statusOf(deciding: Decision[], isExempt: boolean): CoverageStatus {
  if (deciding.some(({ parents }) => !parents)) return "covered";
  if (deciding.length > 0) return "family";
  return isExempt ? "exempt" : "undecided";
}

const inPlainWords = (policy: Policy): CoveringPolicy => ({
  name: policy.name,
  rule: describePolicy(policy),
  description: policy.description,
  owner: policy.owner,
  undo: policy.undo && formatDuration(policy.undo),
  table: policy.table,
});

const coveringPolicy = ({ policy, root, parents }: Made): CoveringPolicy => ({
  ...inPlainWords(policy),
  table: fullName(root),
  goesWith: parents?.map(fullName),
});
