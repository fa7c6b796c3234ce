import { createHash } from "node:crypto";
import type { Claim } from "../../engine/batch/claim.ts";
import { findNamers } from "../../engine/outside/spare.ts";
import type { Candidate } from "../../postgres/rows.ts";
import { resourceId } from "../../rule/resources/references.ts";
import type { GroupSet, OutsideStep } from "../../rule/rule.ts";
import { callsAtOnce } from "../../rule/rule.ts";
import type { Due } from "../../state/partial.ts";
import { markDue, readSpared } from "../../state/partial.ts";

/** Which stored list is meant. `listings` is how often the row's resources have been listed, or were due again, in this attempt. */
export interface LedgerPlace {
  id: number;
  listings: number;
}

/** The same in every process, for as long as the action is. */
export const nameOf = ({ action, below }: OutsideStep, row: Pick<Candidate, "key">): string =>
  createHash("sha256")
    .update(JSON.stringify([action, below?.table.oid, row.key]))
    .digest("base64url")
    .slice(0, 16);

const SPARED_PER_STATEMENT = 1_000;

/**
 * In the transaction in which the row goes: locks a survivor for each thing that was spared, and returns their number.
 * Undefined where some have none any longer. Those are due again.
 */
export async function confirmSpared(
  going: Claim,
  groupSet: GroupSet,
  ledger: LedgerPlace,
): Promise<number | undefined> {
  const { tx, members } = going;
  let [spared, lapsed] = [0, 0];
  for (const key of members) {
    for (const step of groupSet.steps.filter(callsAtOnce)) {
      const next = (after?: Due): Promise<Due[]> =>
        readSpared(tx, ledger.id, nameOf(step, { key }), SPARED_PER_STATEMENT, after?.digest);
      for (let some = await next(); some.length > 0; some = await next(some.at(-1))) {
        const shared = await findNamers(going, groupSet, step.store, some);
        const free = some.filter((each) => !["named", "inside"].includes(shared.get(resourceId(each)) ?? ""));
        await markDue(
          tx,
          ledger.id,
          free.map((each) => ({ ...each, state: "again" })),
        );
        [spared, lapsed] = [spared + some.length, lapsed + free.length];
      }
    }
  }
  return lapsed === 0 ? spared : undefined;
}
