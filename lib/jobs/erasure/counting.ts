import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { SetStep } from "../../actions/set/step.ts";
import { addCounts } from "../../core/lists.ts";
import { isUniqueThroughout } from "../../postgres/catalog/catalog.ts";
import type { RowSet } from "../../postgres/rows.ts";
import { countRows, isAt, rowsOf } from "../../postgres/rows.ts";
import { aliased, atMost, list, name } from "../../postgres/sql.ts";
import type { Claimed } from "../../rule/claimed.ts";
import { deletes, type Family, numbersOf, restricts } from "../../rule/family/links.ts";
import { reach, viaAny } from "../../rule/family/reach.ts";
import { isToWrite } from "../../rule/predicate.ts";
import {
  type DatabaseStep,
  isDatabaseStep,
  isOutsideStep,
  type Rule,
  removesRows,
  stepsOn,
} from "../../rule/rule.ts";
import { called, gone, type Marks, needsOwnMarks, written } from "./marks.ts";
import { countOf } from "./receipts.ts";

/** The same rule, whose steps count what they change and mark what they delete, in the transaction that does it. */
export const counting = (rule: Rule, marks: Marks): Rule => ({
  ...rule,
  steps: rule.steps.map((step) => (isDatabaseStep(step) ? countingStep(step, marks) : step)),
});

/** No stamp shows that a row's objects have gone. So a row that stays is pending until this request has made its calls. */
export function owingCalls(rule: Rule, marks: Marks): Rule {
  const last = rule.steps.findLast(isDatabaseStep);
  if (!last || removesRows(rule) || !stepsOn(rule).some(isOutsideStep)) return rule;
  const marking = (rows: RowSet): SQL => marks.add(called(rule.table), sql`from ${rowsOf(rule.table, rows)}`);
  const step: DatabaseStep = {
    role: "write",
    action: { ...last.action, related: undefined },
    path: last.path,
    assignments: [],
    pending: sql`not ${marks.isGiven(called(rule.table))}`,
    needs: [],
    statement: (_, rows) => marking(rows),
    apply: ({ tx, rows }) => tx.affect(marking(rows)).then(() => ({})),
  } as SetStep;
  return { ...rule, steps: [...rule.steps, step] };
}

function countingStep(step: DatabaseStep, marks: Marks): DatabaseStep {
  const { role, family, apart } = step;
  return {
    ...step,
    sweep: undefined,
    apart: apart && ((link) => countingStep(apart(link), marks)),
    async apply(claim, options) {
      const counts =
        role === "remove" && family
          ? await markDeleted(claim, family, !step.action.related, marks)
          : role === "write"
            ? await countWritten(claim, step, marks, options.limit)
            : {};
      const applied = await step.apply(claim, options);
      // Children that a trigger writes for the deleted rows are left to the second look, which marks and counts them.
      const doomed = applied.doomed && { ...applied.doomed, parents: [] };
      return { ...applied, doomed, counts: addCounts(applied.counts, counts) };
    },
  };
}

/** A row that several links lead to counts once, and as deleted if any deletes it. */
async function markDeleted(
  { tx, rows }: Claimed,
  { root, links: every }: Family,
  takesRoot: boolean,
  marks: Marks,
): Promise<Record<string, number>> {
  const links = every.filter((link) => !restricts(link));
  const taken = [...(takesRoot ? [{ number: 0, child: root }] : []), ...links.filter(deletes)];
  const isTaken = viaAny(
    "_reach",
    taken.map(({ number }) => number),
  );
  const marked = [
    ...taken,
    ...every
      .filter(needsOwnMarks)
      .flatMap(({ causes, parent }) => causes.map((number) => ({ number, child: parent }))),
  ];
  const marking = [...new Set(marked.map(({ child }) => child))].map((table, index) => {
    const via = marked.filter(({ child }) => child === table).map(({ number }) => number);
    const from = sql`from _reach join ${aliased(table)} on ${viaAny("_reach", via)} and ${isAt(table.name, "_reach")}`;
    return sql`${name(`_marked_${index}`)} as (${marks.add(gone(table), from)})`;
  });
  const counted = await tx.rows<{ link: number; rows: number }>(sql`
    with recursive ${list([reach(links, rows), ...marking])}
    select _link as link, count(*) as rows from (
      select distinct on (_oid, _tid) _link from _reach where ${isTaken} or ${viaAny("_reach", numbersOf(links))}
      order by _oid, _tid, ${isTaken} desc) as _once
    group by _link`);
  return addCounts(
    ...counted.map(({ link: number, rows: count }) => {
      const link = links.find((each) => each.number === number);
      return { [countOf(link && !deletes(link) ? "changed" : "deleted", link?.child ?? root)]: count };
    }),
  );
}

/** A row that several steps write counts once, where it has a key to be known by. */
async function countWritten(
  { tx, rows, groupSet }: Claimed,
  { related, pending }: DatabaseStep,
  marks: Marks,
  limit?: number,
): Promise<Record<string, number>> {
  const { table: own, steps } = groupSet.rule;
  const [table, alias] = related ? [related.join.table, related.join.alias] : [own, own.name];
  const where = related
    ? sql`join ${related.join.from} on ${related.join.on} where ${isToWrite(groupSet, related, rows)} ${atMost(limit)}`
    : sql`where ${pending}`;
  const due = sql`(select ${name(alias)}.* from ${rowsOf(own, rows)} ${where}) as ${name(table.name)}`;
  const writers = steps
    .filter(isDatabaseStep)
    .filter((step) => step.writes && (step.related?.join.table ?? own) === table);
  if (writers.length < 2 || table.key.length === 0 || !isUniqueThroughout(table, table.key))
    return { [countOf("changed", table)]: await countRows(tx, due) };
  const [counted] = await tx.rows<{ added: number }>(marks.addCounting(written(table), sql`from ${due}`));
  return { [countOf("changed", table)]: counted?.added ?? 0 };
}
