import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { HandOffDetails } from "../../actions/hand-off/index.ts";
import { MOST_HAND_OFFS, waitingRows } from "../../actions/hand-off/step.ts";
import { formatNumber } from "../../core/words.ts";
import type { JobKind } from "../../engine/job.ts";
import { forgetLapsed } from "../../engine/lapsed.ts";
import { survey } from "../../engine/survey.ts";
import type { Action, Policy } from "../../policy/types.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { autocommit } from "../../postgres/client/database.ts";
import { countRows } from "../../postgres/rows.ts";
import { aliased, all } from "../../postgres/sql.ts";
import { isExpired, isInGroup } from "../../rule/predicate.ts";
import { rowMarks } from "../../rule/row-marks.ts";
import type { GroupSet } from "../../rule/rule.ts";
import { mayRead } from "../../state/migrate.ts";
import { addWarning } from "../../state/runs.ts";
import { marks } from "../../state/schema.ts";

/* The action does the handing off, in ordinary batches. This keeps its marks true between runs, and says when there is no room. */

const handOffOf = ({ actions }: Policy): (Action & HandOffDetails) | undefined =>
  actions.find((action): action is Action & HandOffDetails => action.kind === "handOff");

const isStillExpired = (groupSet: GroupSet): SQL => all([isInGroup(groupSet), isExpired(groupSet)]);

export const handOffs: JobKind = {
  /** A row that the application has deleted, or changed so that it has not expired, waits no longer. */
  async plan({ database }, rule, run) {
    if (handOffOf(rule.policy))
      await forgetLapsed(database, rule, run, rowMarks(rule, "handOff"), isStillExpired, "marked_at");
    return undefined;
  },

  async review(database, run, rule) {
    const action = handOffOf(rule.policy);
    if (!action) return {};
    const waiting = await autocommit(database, (tx) =>
      countRows(tx, sql`(${waitingRows(rule.table, rowMarks(rule, "handOff"))}) as _waiting`),
    );
    const warning = `${formatNumber(waiting)} rows that were handed to "${action.handler}" are still there, so no more are handed off until some have gone.`;
    if (waiting < action.outstanding) return {};
    let isBehind = false;
    await survey(database, rule, run, async (tx, groupSet) => {
      const isUntold = all([isStillExpired(groupSet), sql`not ${rowMarks(rule, "handOff").has()}`]);
      isBehind ||=
        (await tx.rows(sql`select from ${aliased(rule.table)} where ${isUntold} limit 1`)).length > 0;
    });
    return { isBehind, settle: (tx) => addWarning(tx, { runId: run.id, policy: rule.policy.name }, warning) };
  },
};

/** The rows that have been handed off too often, and were still there at the last run. */
export async function countUnanswered(tx: Transaction, policy: Policy): Promise<number> {
  if (!handOffOf(policy) || !(await mayRead(tx, "marks"))) return 0;
  return countRows(
    tx,
    sql`${marks} where policy = ${policy.name} and kind = 'handOff' and times >= ${MOST_HAND_OFFS}`,
  );
}
