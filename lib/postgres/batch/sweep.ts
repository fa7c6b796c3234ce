import { type SQL, sql } from "drizzle-orm";
import type { Transaction } from "../client/database.ts";
import { isAmong, rowSetFrom } from "../rows.ts";
import { type Counts, countsOf } from "../rule/count.ts";
import { groupNumber } from "../rule/predicate.ts";
import type { GroupSet } from "../rule/rule.ts";
import { claimAbove } from "./claim.ts";
import { methodOf } from "./method.ts";

/**
 * Acts on all the matching rows `within` a condition, none of which comes to this process. Undefined where a row
 * that could protect one of them is busy, or the rule allows no sweep: nothing has changed then.
 */
export async function sweep(
  tx: Transaction,
  groupSet: GroupSet,
  within: SQL | undefined,
): Promise<Counts | undefined> {
  const { sweep: statements, locks } = methodOf(groupSet);
  if (!statements || !(await claimAbove(tx, groupSet))) return undefined;
  const { lock, act } = statements;
  let statement = act(within);
  if (lock) {
    const [locked] = await tx.rows<{ oids: string | null; tids: string }>(lock(within));
    if (!locked?.oids) return new Map();
    const rows = rowSetFrom(locked.oids, locked.tids);
    for (const { query } of locks) {
      const [missed] = await tx.rows<{ busy: number[] }>(query(rows));
      if (missed?.busy.length) return undefined;
    }
    statement = act(isAmong(groupSet.rule.table, rows));
  }
  if (groupSet.groups.length === 1) return countsOf(groupSet, [{ n: 1, rows: await tx.affect(statement) }]);
  return countsOf(
    groupSet,
    await tx.rows(sql`with _done (n) as (${statement} returning ${groupNumber(groupSet)})
      select n, count(*) as rows from _done group by n`),
  );
}
