import { type SQL, sql } from "drizzle-orm";
import { PgDialect } from "drizzle-orm/pg-core";
import type { Strategy } from "../../core/results.ts";
import { countsExactly } from "../../engine/batch/batch.ts";
import type { DuePartitions } from "../../jobs/partition/due.ts";
import { hindranceOf } from "../../jobs/partition/verdict.ts";
import { isAmong, type RowSet } from "../../postgres/rows.ts";
import { name, qualified } from "../../postgres/sql.ts";
import { countUnchanged } from "../../rule/family/cascades.ts";
import type { Method } from "../../rule/method.ts";
import { methodOf, stagesOf } from "../../rule/method.ts";
import { matches, sourceOf } from "../../rule/predicate.ts";
import type { Rule } from "../../rule/rule.ts";
import { callsAtOnce, type GroupSet, isRecorded } from "../../rule/rule.ts";
import type { SettledPace } from "../../rule/settle.ts";
import { detaching, isSetAside } from "../../saved/aside.ts";

/** Stands for a batch's rows. */
const ROWS: RowSet = {
  relation: sql`unnest(:tableoids, :ctids) with ordinality as _batch (_oid, _tid, _root)`,
  tids: sql`:ctids`,
};

type Explained = [comment: string, statement: SQL | undefined];

/** What decides how a run does its batches. */
interface Way {
  search: Strategy;
  pace: SettledPace;
  due?: DuePartitions;
}

/** The statements of one batch, in the order in which they run, each under a comment for a reader. */
export function statementsOf(groupSet: GroupSet, way: Way): string[] {
  const { table } = groupSet.rule;
  const { before, after } = stagesOf(groupSet);
  const batch = groupSet.steps.some(callsAtOnce)
    ? [
        ...claiming(before, "Act, and commit before the calls."),
        ...claiming(after, "Act. The calls follow, and then the commit."),
      ]
    : (sweeping(groupSet, way) ?? claiming(groupSet, "Act."));
  const explained: Explained[] = [
    [
      "The rows that match.",
      sql`select ${name(table.name)}.*\nfrom ${sourceOf(groupSet)}\nwhere ${matches(groupSet)}`,
    ],
    ...dropping(groupSet.rule, way.due),
    ...batch,
  ];
  return explained.flatMap(([comment, statement]) =>
    statement ? [render(sql`-- ${sql.raw(comment)}\n${statement}`)] : [],
  );
}

const recording = (groupSet: GroupSet, comment: string): string =>
  isRecorded(groupSet) ? `${comment} What changes is copied to retention.undo_chunks.` : comment;

const lockingOthers = ({ locks }: Method): Explained[] =>
  locks.map(({ what, query }) => [
    `Lock ${what}. A row that this returns is left for a later batch.`,
    query(ROWS),
  ]);

/** Undefined where the rows are claimed. A batch that meets the application's locks falls back on that too. */
function sweeping(groupSet: GroupSet, { search, pace }: Way): Explained[] | undefined {
  const method = methodOf(groupSet);
  const { sweep } = method;
  const among = isAmong(groupSet.rule.table, ROWS);
  const takesPieces = !countsExactly(pace) && (search === "pages" || search === "groups");
  const within = !takesPieces ? among : search === "pages" ? sql`:pages` : undefined;
  const acting = recording(groupSet, "Test the whole rule and act, in one statement.");
  if (!sweep || (sweep.lock && !takesPieces)) return undefined;
  if (sweep.cascades) {
    const checking =
      "It locks and counts their children too, and is rolled back unless the cascade deletes just that many.";
    const children = countUnchanged(sweep.cascades, sql`_done`);
    return [
      [
        `${acting} ${checking}`,
        sql`with _done as (${sweep.act(within)}\nreturning :columns)\nselect :counts, ${children}`,
      ],
    ];
  }
  if (!sweep.lock) return [[acting, sweep.act(within)]];
  return [
    ["Lock the rows that match.", sweep.lock(within)],
    ...lockingOthers(method),
    [acting, sweep.act(among)],
  ];
}

function claiming(groupSet: GroupSet, acting: string): Explained[] {
  const method = methodOf(groupSet);
  if (method.steps.length === 0) return [];
  return [
    ["Lock the rows, skipping those that are busy.", method.lockRows(sql`:keys`)],
    ...lockingOthers(method),
    ["Test the whole rule again.", method.recheck(ROWS)],
    ["Leave out blocked rows.", method.blocked?.(ROWS)],
    ...method.steps.map((step): Explained => [recording(groupSet, acting), step.statement(groupSet, ROWS)]),
  ];
}

function dropping(rule: Rule, due?: DuePartitions): Explained[] {
  const first = due?.partitions.find(({ reason, hindrance }) => !reason && !hindrance);
  if (!first || hindranceOf(rule)) return [];
  return [
    [
      "Lock each expired partition, and test all its rows again.",
      sql`lock table ${qualified(first)} in share mode`,
    ],
    [isSetAside(rule) ? "Detach it, and move it to the retention schema." : "Detach it.", detaching(first)],
    ["Drop it.", isSetAside(rule) ? undefined : sql`drop table ${qualified(first)}`],
  ];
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
