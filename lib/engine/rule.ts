import { createHash } from "node:crypto";
import { PolicyError } from "../policy/errors.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";
import { bindPolicy } from "../postgres/bind.ts";
import { readCatalog } from "../postgres/catalog.ts";
import type { Transaction } from "../postgres/database.ts";
import { missingPrivileges } from "../postgres/privileges.ts";
import type { Rule } from "../postgres/rule.ts";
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

/** Long enough to serve a burst of small jobs, short enough to follow the application's migrations. */
const FRESH_MS = 5_000;
const bound = new WeakMap<Engine, Map<Policy, { rule: Rule; at: number }>>();

export async function ruleOf(engine: Engine, policy: Policy): Promise<Rule> {
  const rules = bound.get(engine) ?? new Map();
  bound.set(engine, rules);
  const known = rules.get(policy);
  if (known && Date.now() - known.at < FRESH_MS) return known.rule;
  const rule = await engine.database.transaction((tx) => requireRule(tx, engine.file, policy), {
    readOnly: true,
  });
  rules.set(policy, { rule, at: Date.now() });
  return rule;
}

export const fingerprintOf = (policy: Policy): string =>
  createHash("sha256").update(JSON.stringify(policy)).digest("hex").slice(0, 32);
