import { type SQL, sql } from "drizzle-orm";
import { sum } from "../../core/lists.ts";
import { changesIn, readCounters } from "../../postgres/account.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import { RowFault, RowsChanged } from "../../postgres/client/errors.ts";
import { isAmong, rowSetFrom } from "../../postgres/rows.ts";
import { list, name } from "../../postgres/sql.ts";
import { type Counts, countsOf } from "../../rule/count.ts";
import { countUnchanged } from "../../rule/family/cascades.ts";
import type { Link } from "../../rule/family/links.ts";
import { methodOf } from "../../rule/method.ts";
import { groupNumber } from "../../rule/predicate.ts";
import { type GroupSet, type Recorders, recorderOf, removesRows } from "../../rule/rule.ts";
import type { Intent } from "./audit.ts";
import { claimAbove } from "./claim.ts";

/** One group's rows. The other members are about the whole statement. */
interface Swept {
  n: number;
  rows: number;
  fault?: string | null;
  /** For each cascade, as `countUnchanged` gives it. */
  children?: (number | null)[];
}

/**
 * Acts on all the matching rows `within` a condition, none of which comes to this process. Undefined where a row
 * that could protect one of them is busy, or the rule allows no sweep: nothing has changed then.
 * With `cascades`, it takes no lock first, and checks those afterwards.
 */
export async function sweep(
  tx: Transaction,
  groupSet: GroupSet,
  within: SQL | undefined,
  recorders: Recorders,
  cascades: Link[] = [],
): Promise<{ rows: Counts; intent?: Intent } | undefined> {
  const { sweep: statements, locks } = methodOf(groupSet);
  if (!statements || !(await claimAbove(tx, groupSet))) return undefined;
  const undo = recorderOf(groupSet, statements.step, recorders);
  const { lock, act, recorded } = statements;
  const companions = statements.companions.map((define, index) => define(sql`_done`, `_with_${index}`));
  let statement = act(within);
  if (lock && cascades.length === 0) {
    const [locked] = await tx.rows<{ oids: string | null; tids: string }>(lock(within));
    if (!locked?.oids) return { rows: new Map() };
    const rows = rowSetFrom(locked.oids, locked.tids);
    for (const { query } of locks) {
      const [missed] = await tx.rows<{ busy: number[] }>(query(rows));
      if (missed?.busy.length) return undefined;
    }
    statement = act(isAmong(groupSet.rule.table, rows));
  }
  const records =
    undo && recorded ? await undo(tx, [{ change: recorded.change, rows: sql`table _done` }]) : [];
  const readsRows = companions.length + cascades.length > 0;
  const returning = list([
    sql`${groupNumber(groupSet)} as "_done.n"`,
    ...(undo && recorded ? [recorded.returning] : []),
    ...(readsRows ? [sql`${name(groupSet.rule.table.name)}.*`] : []),
  ]);
  const definitions = [
    sql`_done as (${statement} returning ${returning})`,
    ...records,
    ...companions.flatMap((each) => each.definitions),
  ];
  const [before, counted, after] = await Promise.all([
    readCounters(tx),
    !undo && !readsRows && groupSet.groups.length === 1
      ? tx.affect(statement).then((rows): Swept[] => [{ n: 1, rows }])
      : tx.rows<Swept>(sql`with ${list(definitions)}
          select "_done.n" as n, count(*) as rows, coalesce(${list([...companions.map(({ fault }) => fault), sql`null`])}) as fault,
            ${countUnchanged(cascades, sql`_done`)} as children
          from _done group by "_done.n"`),
    cascades.length > 0 ? readCounters(tx) : new Map(),
  ]);
  const [first] = counted;
  if (first?.fault) throw new RowFault(first.fault);
  for (const [index, { child }] of cascades.entries()) {
    const [deleted, updated, inserted] = changesIn(child, before, after);
    // A trigger or another key could have detached a new child before the cascade came to it.
    if (first && (deleted !== first.children?.[index] || updated + inserted > 0))
      throw new RowsChanged("a related row has been added or changed meanwhile");
  }
  const total = sum(counted.map(({ rows }) => rows));
  if (total === 0) {
    // This leaves no empty record behind, and nothing that a statement's trigger did.
    await tx.rollback();
    return { rows: new Map() };
  }
  const [deleted, updated] = removesRows(groupSet) ? [total, 0] : [0, total];
  return { rows: countsOf(groupSet, counted), intent: { groupSet, before, deleted, updated } };
}
