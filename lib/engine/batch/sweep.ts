import { type SQL, sql } from "drizzle-orm";
import type { Transaction } from "../../postgres/client/database.ts";
import { isAmong, rowSetFrom } from "../../postgres/rows.ts";
import { list } from "../../postgres/sql.ts";
import { type Counts, countsOf } from "../../rule/count.ts";
import { groupNumber } from "../../rule/predicate.ts";
import { type GroupSet, type Recorders, recorderOf } from "../../rule/rule.ts";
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
  recorders: Recorders,
): Promise<Counts | undefined> {
  const { sweep: statements, locks } = methodOf(groupSet);
  if (!statements || !(await claimAbove(tx, groupSet))) return undefined;
  const undo = recorderOf(groupSet, groupSet.steps[0], recorders);
  const { lock, act, recorded } = statements;
  const inSnapshot = tx.isRepeatable ? statements.inSnapshot : undefined;
  let statement = (inSnapshot ?? act)(within);
  if (lock && !inSnapshot) {
    const [locked] = await tx.rows<{ oids: string | null; tids: string }>(lock(within));
    if (!locked?.oids) return new Map();
    const rows = rowSetFrom(locked.oids, locked.tids);
    for (const { query } of locks) {
      const [missed] = await tx.rows<{ busy: number[] }>(query(rows));
      if (missed?.busy.length) return undefined;
    }
    statement = act(isAmong(groupSet.rule.table, rows));
  }
  if (!undo && groupSet.groups.length === 1)
    return countsOf(groupSet, [{ n: 1, rows: await tx.affect(statement) }]);

  const records =
    undo && recorded ? await undo(tx, [{ change: recorded.change, rows: sql`table _done` }]) : [];
  const returning = list([
    sql`${groupNumber(groupSet)} as _n`,
    ...(undo && recorded ? [recorded.returning] : []),
  ]);
  const counted = await tx.rows<{ n: number; rows: number }>(
    sql`with ${list([sql`_done as (${statement} returning ${returning})`, ...records])}
      select _n as n, count(*) as rows from _done group by _n`,
  );
  // It leaves no empty record behind.
  if (counted.length === 0) await tx.rollback();
  return countsOf(groupSet, counted);
}
