import { randomUUID } from "node:crypto";
import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import { RetentionError } from "../../core/errors.ts";
import { chunks } from "../../core/lists.ts";
import type { Action } from "../../policy/types.ts";
import { toInterval } from "../../policy/values/duration.ts";
import type { Table } from "../../postgres/catalog/catalog.ts";
import type { Transaction } from "../../postgres/client/database.ts";
import type { RowSet } from "../../postgres/rows.ts";
import { hasKey, keyOf, rowsOf } from "../../postgres/rows.ts";
import { aliased, integer, text, texts } from "../../postgres/sql.ts";
import type { Binder } from "../../rule/binder.ts";
import { readDeleted } from "../../rule/family/read.ts";
import { recordOf, valuesIn } from "../../rule/resources/records.ts";
import type { RowMarks } from "../../rule/row-marks.ts";
import { rowMarks } from "../../rule/row-marks.ts";
import type { DatabaseStep } from "../../rule/rule.ts";
import { needsToLock } from "../../rule/rule.ts";
import { takeLock } from "../../state/lock.ts";
import { forgetMarks, inSet, marking } from "../../state/marks.ts";
import { marks } from "../../state/schema.ts";
import { deliver } from "../call/deliver.ts";
import type { HandOffDetails } from "./index.ts";

/* The batch tests the rule under lock and marks the rows. The handler is called once that has committed, so it may delete them. */

/** A query for the marks that take up room: those of rows that are still there, and that have not been given up on. */
export function waitingRows(table: Table, { from }: RowMarks): SQL {
  return sql`select _mark.name from ${from} and _mark.times < ${integer(MOST_HAND_OFFS)}
    and exists (select from ${aliased(table)} where ${hasKey(table, sql`_mark.name`)})`;
}

export async function bind(
  binder: Binder,
  action: Action & HandOffDetails,
  earlier: DatabaseStep[],
): Promise<DatabaseStep> {
  const { table, policy } = binder;
  const marked = rowMarks(binder, "handOff");
  const record = recordOf(table, table.name, action.columns);
  const room = sql`(select ${integer(action.outstanding)} - count(*) from (${waitingRows(table, marked)}) as _waiting)`;
  const keysIn = (rows: RowSet): SQL =>
    sql`(select '' as _container, ${keyOf(table)} as _name, null::text as _state from ${rowsOf(table, rows)}) as _things`;
  const dueAt = sql`now() + ${text(toInterval(action.again))}::interval`;
  const handing = (rows: RowSet, runId: string): SQL =>
    marking(marked.set, runId, keysIn(rows), dueAt, sql`times = marks.times + 1, due_at = excluded.due_at`);

  /** A call that failed is no hand-off, so its row is due again at once. */
  async function takeBack(tx: Transaction, keys: string[]): Promise<void> {
    const which = sql`name = any(${texts(keys)})`;
    await forgetMarks(tx, marked.set, sql`${which} and times = 1`);
    await tx.affect(
      sql`update ${marks} set times = times - 1, due_at = now() where ${inSet(marked.set)} and ${which}`,
    );
  }

  return {
    role: "write",
    action,
    writes: {},
    guarded: await readDeleted(binder, earlier.length, { all: true, tables: [] }),
    pending: sql`coalesce((select _mark.due_at <= now() from ${marked.from} and _mark.digest = ${marked.digest}), ${room} > 0)`,
    needs: needsToLock(table),

    async admit(tx, keys) {
      const [, [{ free = 0, known = [] } = {}]] = await Promise.all([
        takeLock(tx, "handOff", policy.name),
        tx.rows<{ free: number; known: string[] }>(
          sql`select ${room} as free, to_json(array(select name from ${marked.from} and name = any(${texts(keys)}))) as known`,
        ),
      ]);
      const handed = new Set(known);
      return [...known, ...keys.filter((key) => !handed.has(key)).slice(0, Math.max(0, free))];
    },

    statement: (_, rows) => handing(rows, ":run"),

    async apply({ tx, rows }, { runId = randomUUID() }) {
      const [records] = await Promise.all([
        tx.rows<{ key: string; record: string }>(
          sql`select ${keyOf(table)} as key, ${record.value}::text as record from ${rowsOf(table, rows)}`,
        ),
        tx.affect(handing(rows, runId)),
      ]);
      return {
        async afterCommit(database, { handlers }) {
          const failures: { key: string; error: RetentionError }[] = [];
          for (const some of chunks(records, ROWS_PER_CALL)) {
            const answers = await deliver(
              handlers,
              action,
              some.map((each) => valuesIn(each.record)),
            );
            failures.push(
              ...some.flatMap(({ key }, index) =>
                answers[index] instanceof RetentionError ? { key, error: answers[index] } : [],
              ),
            );
          }
          if (failures.length > 0)
            await database.transaction((later) =>
              takeBack(
                later,
                failures.map(({ key }) => key),
              ),
            );
          return failures;
        },
      };
    },
  };
}

const ROWS_PER_CALL = 100;

/** A row that has been handed off so often no longer takes up room, and needs a person's attention. */
export const MOST_HAND_OFFS = 3;
