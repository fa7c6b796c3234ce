import { createHash } from "node:crypto";
import { formatProblem, PolicyError } from "../policy/errors.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";
import { bindPolicy } from "../postgres/bind.ts";
import { readCatalog } from "../postgres/catalog.ts";
import type { Transaction } from "../postgres/database.ts";
import { missingPrivileges } from "../postgres/privileges.ts";
import type { Rule } from "../postgres/rule.ts";
import { confine } from "../postgres/scope.ts";
import { lossWarnings } from "../postgres/warnings/losses.ts";
import { located } from "../postgres/warnings/warning.ts";
import type { Run } from "../state/runs.ts";
import type { Engine } from "./ports.ts";

/** Throws a `PolicyError` where the policy does not fit the database, or the role may not carry it out. */
export async function requireRule(
  tx: Transaction,
  file: PolicyFile,
  policy: Policy,
  onlyReading = false,
): Promise<Rule> {
  const { rule, problems } = await bindPolicy(tx, await readCatalog(tx), file, policy);
  const errors = rule ? await missingPrivileges(tx, file, rule, onlyReading) : problems;
  if (!rule || errors.length > 0) throw new PolicyError(errors);
  return rule;
}

export const readRule = ({ database, file }: Engine, policy: Policy): Promise<Rule> =>
  database.transaction((tx) => requireRule(tx, file, policy), { readOnly: true });

/** Long enough to serve a burst of small jobs, short enough to follow the application's migrations. */
const FRESH_MS = 5_000;
const bound = new WeakMap<Policy, { rule: Rule; runId: string; at: number }>();

/** The rule as this process last read it for the run, if that was a moment ago. */
export async function ruleOf(engine: Engine, run: Run, policy: Policy): Promise<Rule> {
  const known = bound.get(policy);
  if (known?.runId === run.id && Date.now() - known.at < FRESH_MS) return known.rule;
  const rule = confine(await readRule(engine, policy), run);
  bound.set(policy, { rule, runId: run.id, at: Date.now() });
  return rule;
}

export const fingerprintOf = (policy: Policy): string =>
  createHash("sha256")
    .update(JSON.stringify({ ...policy, guard: policy.guard ?? false }))
    .digest("hex")
    .slice(0, 32);

/** What `check` says of the rule about losing data, each with its line. */
export async function warningsOf(tx: Transaction, file: PolicyFile, rule: Rule): Promise<string[]> {
  const warnings = located(file, rule.policy, await lossWarnings(tx, file, rule));
  return warnings.map((warning) => formatProblem({ ...warning, policy: undefined }));
}
