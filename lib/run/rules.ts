import { missingHandlers } from "../checks/handlers.ts";
import { lossWarnings } from "../checks/losses.ts";
import { missingPrivileges } from "../checks/privileges.ts";
import { located } from "../checks/warning.ts";
import { formatProblem, PolicyError } from "../core/errors.ts";
import type { Engine } from "../engine/engine.ts";
import { requestsIn } from "../jobs/erasure/requests.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";
import { readCatalog } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { bindPolicy } from "../rule/bind.ts";
import type { Scope } from "../rule/groups.ts";
import { bypassedPolicies } from "../rule/overrides.ts";
import type { Rule } from "../rule/rule.ts";
import { confine } from "../rule/scope.ts";
import type { Run } from "../state/runs.ts";

/** Throws a `PolicyError` where the policy does not fit the database, or the role may not carry it out. */
export function readRule(
  { database, file, memory }: Engine,
  policy: Policy,
  scope: Scope,
  onlyReading = false,
): Promise<Rule> {
  return database.transaction(
    async (tx) => {
      const catalog = await readCatalog(tx);
      const requests = policy.onRequest && (await requestsIn(tx, catalog, policy, scope));
      const bound = await bindPolicy(
        tx,
        catalog,
        file,
        policy,
        requests?.map(({ key }) => key),
      );
      const rule = bound.rule && (requests ? { ...bound.rule, requests } : confine(bound.rule, scope));
      const errors = rule ? await missingPrivileges(tx, file, rule, onlyReading) : bound.problems;
      if (rule) errors.push(...(await bypassedPolicies(tx, file, rule)));
      if (rule && !onlyReading) errors.push(...missingHandlers(file, rule, memory.clients.handlers));
      if (!rule || errors.length > 0) throw new PolicyError(errors);
      return rule;
    },
    { readOnly: true, autocommit: true },
  );
}

/** Long enough to serve a burst of small jobs, short enough to follow the application's migrations. */
const FRESH_MS = 5_000;

/** The rule as this engine last read it for the run, if that was a moment ago. */
export async function ruleOf(engine: Engine, run: Run, policy: Policy): Promise<Rule> {
  const known = engine.memory.rules.get(policy.name);
  if (known?.runId === run.id && Date.now() - known.readAt < FRESH_MS) return known.rule;
  const rule = await readRule(engine, policy, run);
  engine.memory.rules.set(policy.name, { rule, runId: run.id, readAt: Date.now() });
  return rule;
}

/** What `check` says of the rule about losing data, each with its line. */
export async function warningsOf(tx: Transaction, file: PolicyFile, rule: Rule): Promise<string[]> {
  const warnings = located(file, rule.policy, await lossWarnings(tx, rule));
  return warnings.map((warning) => formatProblem({ ...warning, policy: undefined }));
}
