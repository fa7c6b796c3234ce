/* Which policy deletes the resources that wait. Their own may have been renamed, changed or removed since it marked them. */

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { groupBy } from "../../core/lists.ts";
import type { WaitingResources } from "../../core/results.ts";
import { formatNumber } from "../../core/words.ts";
import { handlerOf } from "../../policy/action.ts";
import type { PolicyFile } from "../../policy/types.ts";
import { readCatalog } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { texts } from "../../postgres/sql.ts";
import { bindPolicies } from "../../rule/bind-all.ts";
import type { MarkSet } from "../../rule/row-marks.ts";
import type { OutsideStep, Rule } from "../../rule/rule.ts";
import { isOutsideStep, stepsOn } from "../../rule/rule.ts";
import { type Deferring, deferringOf, readDeferred } from "../../saved/deferred.ts";

import { mayRead } from "../../state/migrate.ts";
import { pauses } from "../../state/schema.ts";

export const deletingSteps = (rule: Rule): OutsideStep[] =>
  stepsOn(rule)
    .filter(isOutsideStep)
    .filter(({ action }) => handlerOf(action) === undefined);

/** The table may have been renamed, and the action edited. An edited one counts only where no other could be meant. */
export function stepFor(rule: Rule, { subject }: MarkSet): OutsideStep | undefined {
  const [store, table, isFolder, oid, terms]: Deferring = JSON.parse(subject);
  const alike = deletingSteps(rule).filter((step) => {
    const [itsStore, itsTable, itIsFolder, itsOid] = deferringOf(step);
    return itsStore === store && itIsFolder === isFolder && (itsTable === table || itsOid === oid);
  });
  const byTerms = groupBy(alike, (step) => deferringOf(step)[4]);
  return byTerms.get(terms)?.[0] ?? (byTerms.size === 1 ? alike[0] : undefined);
}

/** Of a mark: it is the policy's own, or that of a policy which has left the file and is not paused. */
export const isTakenUpBy = ({ file, policy }: Rule): SQL =>
  sql`(policy = ${policy.name} or policy <> all(${texts(file.policies.map(({ name }) => name))})
    and policy not in (select policy from ${pauses}))`;

/** All that waits, by the policy that marked it. */
export async function waitingResources(tx: Transaction, file: PolicyFile): Promise<WaitingResources[]> {
  const sets = (await mayRead(tx, "marks")) ? await readDeferred(tx) : [];
  if (sets.length === 0) return [];
  const enabled = file.policies.filter((policy) => policy.enabled !== false);
  const { rules } = await bindPolicies(tx, await readCatalog(tx), file, enabled);

  return sets.map((set) => {
    const hasLeft = !file.policies.some(({ name }) => name === set.policy);
    const isTakenUp = rules.some(
      (rule) => (hasLeft || rule.policy.name === set.policy) && stepFor(rule, set),
    );
    const [, table]: Deferring = JSON.parse(set.subject);
    return { policy: set.policy, table, count: set.count, dueAt: set.dueAt, stranded: !isTakenUp };
  });
}

export const describeStranded = ({ policy, table, count }: WaitingResources): string =>
  `Policy "${policy}" left ${formatNumber(count)} resources of ${table} waiting for its undo to end, and no enabled policy will ` +
  'delete them. Keep a policy of that name, or a renamed one, with the same outside action until they have gone. It may say where: "false".';
