import { type SQL, sql } from "drizzle-orm";
import { inWords, quote } from "../../core/words.ts";
import type { Action } from "../../policy/types.ts";
import type { Undo } from "../../postgres/change.ts";
import { RowFault } from "../../postgres/client/errors.ts";
import { addressOf, countRows, isAt, type RowSet, rowSetOf, rowsOf } from "../../postgres/rows.ts";
import {
  ALWAYS,
  aliased,
  all,
  asText,
  atMost,
  column,
  image,
  integer,
  list,
  name,
} from "../../postgres/sql.ts";
import type { Binder } from "../../rule/binder.ts";
import type { Claimed } from "../../rule/claimed.ts";
import { readWritten } from "../../rule/family/read.ts";
import { bindJoin } from "../../rule/join.ts";
import { isToWrite } from "../../rule/predicate.ts";
import { type DatabaseStep, type GroupSet, needsToLock, stampsIn } from "../../rule/rule.ts";
import { updateOf } from "../../saved/change.ts";
import { recordOverwrites, valuesOf } from "../../saved/record-overwrites.ts";
import { bindAssignments, placeholderOf } from "./assignments.ts";
import type { SetDetails } from "./index.ts";
import { type Assignment, isToAssign, isUnstamped, newValue, removing } from "./values.ts";

export interface SetStep extends DatabaseStep {
  assignments: Assignment[];
}

const NEEDS_STAMP =
  "a { sql } value would be written again on every run. Add a stamp to the set: a nullable timestamp column that is set to now()";

export async function bind(
  binder: Binder,
  action: Action & SetDetails,
  earlier: DatabaseStep[],
): Promise<SetStep> {
  const own = binder.table;
  const found = action.related && (await bindJoin(binder, action.related, { sparesKept: true }));
  // Taking one row's value out of an array leaves the other owners theirs.
  const isSelective = Object.values(action.values).some(({ kind }) => kind === "without");
  const join = found && isSelective ? { ...found, isShareable: false } : found;
  const [table, alias] = join ? [join.table, join.alias] : [own, own.name];
  const { assignments, mayRepeat } = await bindAssignments(binder, action, table, alias);

  const unstamped = isUnstamped(alias, assignments);
  const writing = (some: Assignment[]): SQL =>
    list(some.map((each) => sql`${name(each.column.name)} = ${newValue(alias, each, unstamped)}`));
  const inBatch = (rowSet: RowSet): Assignment[] => removing(assignments, own.name, rowsOf(own, rowSet));
  const pending = isToAssign(alias, removing(assignments, own.name));
  const written = assignments.map((each) => each.column);
  const names = written.map((each) => each.name);
  const savedBy = ({ rule }: GroupSet) =>
    updateOf(table, names, table.intercepts.update, rule.resourceColumns);
  const stillToWrite = join && {
    ...join,
    filter: all([join.filter, isToAssign(table.name, assignments)]),
  };
  const family = await readWritten(binder, earlier.length, names, stillToWrite);
  const passesOn = family.links.some(({ key }) => key);
  const related = join && { join, pending };

  const valuesIn = (groupSet: GroupSet): SQL => image(alias, savedBy(groupSet).columns);
  const update = (groupSet: GroupSet, rowSet: RowSet, limit?: number, keepsValues = false): SQL =>
    sql`with recursive _old as materialized (
        select _batch._root, ${column(alias, "tableoid")} as _oid, ${column(alias, "ctid")} as _tid,
          ${keepsValues ? valuesIn(groupSet) : sql`null`} as _before
        from ${rowsOf(own, rowSet)} ${join ? sql`join ${join.from} on ${join.on}` : sql``}
        where ${related ? isToWrite(groupSet, related, rowSet) : pending} ${atMost(limit)}
      ), _updated as (
        update ${aliased(table, alias)} set ${writing(inBatch(rowSet))} from _old where ${isAt(alias, "_old")}
        returning _old.*, ${addressOf(alias)}, ${isToAssign(alias, inBatch(rowSet))} as _pending, ${keepsValues ? valuesIn(groupSet) : sql`null`} as _after,
          ${keepsValues && passesOn ? valuesOf(written, (each) => asText(alias, each)) : sql`null`} as _values
      )`;

  async function record({ tx, keys, groupSet }: Claimed, undo: Undo): Promise<SQL> {
    const start = sql`select _root, ${integer((join && family.links[0]?.number) ?? 0)}, _oid, _tid, _values from _updated`;
    const { definitions, recordings } = recordOverwrites(family.links, start, keys);
    const ownRows = sql`select _key, _before, _after from _updated join ${keys} using (_root)`;
    return sql`, ${list([...definitions, ...(await undo(tx, [...recordings, { change: savedBy(groupSet).change, rows: ownRows }]))])}`;
  }

  const kinds = Object.fromEntries(assignments.map((each) => [each.column.name, each.value.kind]));
  const isRewritten = sql`${pending} and not (${unstamped})`;
  const oddRows = {
    condition: join
      ? sql`exists (select from ${join.from} where ${join.on} and ${isRewritten})`
      : isRewritten,
    words:
      `been written to since ${inWords(stampsIn(kinds).map(quote), "and")} was stamped, and { sql } values are not set twice. ` +
      "Have the application clear the stamp when it uses a row again.",
  };
  return {
    role: "write",
    action,
    assignments,
    spares: join && placeholderOf(join, assignments),
    mustFinish: mayRepeat && !join ? NEEDS_STAMP : undefined,
    pending: join ? undefined : pending,
    related,
    writes: kinds,
    literals: Object.fromEntries(
      assignments.flatMap((each) =>
        each.value.kind === "literal" ? [[each.column.name, newValue(alias, each, ALWAYS)]] : [],
      ),
    ),
    family,
    oddRows: assignments.some(({ dueBy }) => dueBy === "stamp") ? oddRows : undefined,
    needs: needsToLock(table),
    sweep:
      join || mayRepeat || table.intercepts.update
        ? undefined
        : (using, where) =>
            sql`update ${aliased(table)} set ${writing(assignments)}${using ? sql`\nfrom ${using}` : sql``}\nwhere ${where}`,
    statement: (groupSet, rowSet) => sql`${update(groupSet, rowSet)}\nselect :counts`,

    async apply(claim, { undo, limit }) {
      const [result] = await claim.tx.rows<{
        undone: boolean;
        moved: [root: number, oid: string, tid: string][];
      }>(sql`
        ${update(claim.groupSet, claim.rows, join && limit, undo !== undefined)}${undo ? await record(claim, undo) : sql``}
        select
          (select count(*) from _updated where not _pending) < (select count(distinct (_oid, _tid)) from _old) as undone,
          ${join && !mayRepeat ? sql`'[]'::json` : sql`to_json(array(select json_build_array(_root, oid, tid) from _updated))`} as moved`);
      if (result?.undone && table.intercepts.update && !mayRepeat)
        throw new RowFault("a trigger kept the values from being set");
      const moved = (result?.moved ?? []).map(([root, oid, tid]) => [root, { oid, tid }] as const);
      if (!join) return { moved: new Map(moved) };

      const isWritten = sql`(${column(alias, "tableoid")}, ${column(alias, "ctid")}) in (select _oid, _tid from ${rowSetOf(moved.map(([, address]) => address)).relation})`;
      if (
        mayRepeat &&
        (await countRows(
          claim.tx,
          sql`${rowsOf(own, claim.rows)} join ${join.from} on ${join.on} where ${isWritten} and ${pending}`,
        )) > 0
      )
        throw new RowFault(NEEDS_STAMP);
      return {};
    },
  };
}
