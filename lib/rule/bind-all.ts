import type { Problem } from "../core/errors.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";
import type { Catalog } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { bindPolicy } from "./bind.ts";
import { bypassedPolicies } from "./overrides.ts";
import type { Rule } from "./rule.ts";

/** The rules of the policies that fit the database, and the errors of the others. */
export async function bindPolicies(
  tx: Transaction,
  catalog: Catalog,
  file: PolicyFile,
  policies: Policy[],
): Promise<{ rules: Rule[]; problems: Problem[] }> {
  const rules: Rule[] = [];
  // A mistake in `tables` is met by every policy, and told once.
  const problems = new Map<string, Problem>();
  for (const policy of policies) {
    const bound = await bindPolicy(tx, catalog, file, policy, [], rules[0]?.graph);
    const bypassed = bound.rule ? await bypassedPolicies(tx, file, bound.rule) : [];
    if (bound.rule && bypassed.length === 0) rules.push(bound.rule);
    for (const problem of [...bound.problems, ...bypassed]) problems.set(JSON.stringify(problem), problem);
  }
  return { rules, problems: [...problems.values()] };
}
