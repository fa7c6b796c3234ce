import type { PolicyPlan } from "../../core/results.ts";
import type { Policy, PolicyFile } from "../../policy/types.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import type { Rule } from "../../rule/rule.ts";
import { reachesOutside } from "../../rule/rule.ts";
import { isAccepted, UNKNOWN_DATABASE } from "../../state/databases.ts";
import { mayRead, schemaExists } from "../../state/migrate.ts";
import { describeInherited, inheritedPause, isPaused, readLeftPauses } from "../../state/pauses.ts";
import type { Budget } from "../../state/schema.ts";
import { warningOfDenials } from "./allowed.ts";

/** A policy's plan, before the words for the policy are added. */
export type Counted = Omit<PolicyPlan, "rule" | "undo">;

export async function isPausedIfKnown(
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

export async function holdOnCopy(database: Database, rule: Rule): Promise<Budget[]> {
  const mayBeCopy = async (tx: Transaction) => (await mayRead(tx, "databases")) && !(await isAccepted(tx));
  return reachesOutside(rule) && (await database.transaction(mayBeCopy)) ? [UNKNOWN_DATABASE] : [];
}
