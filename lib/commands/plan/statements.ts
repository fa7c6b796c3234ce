import { type SQL, sql } from "drizzle-orm";
import { PgDialect } from "drizzle-orm/pg-core";
import { methodOf } from "../../engine/batch/method.ts";
import { isAmong, keyOf, type RowSet } from "../../postgres/rows.ts";
import { name } from "../../postgres/sql.ts";
import { isInGroup, matches, sourceOf } from "../../rule/predicate.ts";
import { type GroupSet, isRecorded } from "../../rule/rule.ts";

/** Stands for a batch's rows. */
const ROWS: RowSet = {
  relation: sql`unnest(:tableoids, :ctids) with ordinality as _batch (_oid, _tid, _root)`,
};

/** The statements of one batch, each under a comment, for a reader. */
export function statementsOf(groupSet: GroupSet): string[] {
  const { table } = groupSet.rule;
  const { sweep, lockRows, locks, recheck, blocked, steps } = methodOf(groupSet);
  const among = isAmong(table, ROWS);
  const within = isInGroup(groupSet) ? undefined : among;
  type Explained = [comment: string, statement: SQL | undefined];

  const claiming: Explained[] = [
    ["Lock the rows, skipping those that are busy.", lockRows(sql`${keyOf(table)} = any(:keys)`)],
    ...locks.map(
      ({ what, query }): Explained => [
        `Lock ${what}. A row that this returns sits the batch out.`,
        query(ROWS),
      ],
    ),
    ["Test the whole rule again.", recheck(ROWS)],
    ["Leave out blocked rows.", blocked?.(ROWS)],
    ...steps.map(
      (step): Explained => [
        isRecorded(groupSet) ? "Act, after copying what changes to retention.undo_chunks." : "Act.",
        step.statement(groupSet, ROWS),
      ],
    ),
    ["Where it can, a batch takes its first lock as it searches.", sweep?.lock?.(within)],
    ["After the other locks, one statement then tests the rule again and acts.", sweep?.act(among)],
  ];
  const all: Explained[] = [
    [
      "The rows that match.",
      sql`select ${name(table.name)}.*\nfrom ${sourceOf(groupSet)}\nwhere ${matches(groupSet)}`,
    ],
    ...(sweep && !sweep.lock
      ? [["Act on a batch, testing the whole rule.", sweep.act(within)] as Explained]
      : claiming),
  ];
  return all.flatMap(([comment, statement]) =>
    statement ? [render(sql`-- ${sql.raw(comment)}\n${statement}`)] : [],
  );
}

/** With its values in place, and without the indentation of the code that built it. */
function render(statement: SQL): string {
  const { sql: text, params } = new PgDialect().sqlToQuery(statement);
  const literal = (value: unknown): string =>
    value === null ? "null" : `'${String(value).replaceAll("'", "''")}'`;
  const lines = text.replace(/\$(\d+)(?=::)/g, (whole, at: string) =>
    Number(at) > params.length ? whole : literal(params[Number(at) - 1]),
  );
  return lines.replace(/\n\s*/g, "\n  ").replace("\n  ", "\n").trim();
}
