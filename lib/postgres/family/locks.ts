import { type SQL, sql } from "drizzle-orm";
import type { Table } from "../catalog/catalog.ts";
import { asRowSet, isAt, type RowSet, rowsOf } from "../rows.ts";
import { groupSettings, isInGroup, newestFirst } from "../rule/predicate.ts";
import {
  type DatabaseStep,
  type GroupSet,
  isOutsideStep,
  type Join,
  keepsNewest,
  type Need,
  needsToLock,
  type OutsideStep,
  protections,
  type Rule,
} from "../rule/rule.ts";
import { aliased, all, atMost, column, list, qualified, unionAll } from "../sql.ts";
import { threatensKept } from "./blockers.ts";
import {
  type Cascade,
  causesOf,
  deletes,
  type Link,
  overlaps,
  reentries,
  restricts,
  towards,
} from "./links.ts";
import { numbersOf, reach, viaAny } from "./reach.ts";

/*
 * No lock is waited for. Each query here takes what is free and names the `_root`s for which something was
 * not, and those sit this batch out: whoever has the lock may be about to protect them.
 */

export interface Lock {
  /** What it locks, for a reader of `plan --sql`. */
  what: string;
  needs: Need[];
  /** Gives `busy`, a list of `_root`s, and `rows`, how many it has locked for the others. */
  query(rows: RowSet): SQL;
  /** A row can gain children until it is locked itself, so the query is repeated until it finds no more. */
  repeats?: boolean;
}

/** Locks the rows of `wanted (_root, _oid, _tid)`. It is materialised so that nothing else is locked. */
function lockWanted(table: Table, mode: "update" | "share", wanted: SQL): SQL {
  return sql`with _wanted (_root, _oid, _tid) as materialized (${wanted})
    select distinct _root from _wanted
    where not exists (
      select from ${qualified(table)} as _row where ${isAt("_row", "_wanted")}
      for ${sql.raw(mode)} skip locked)`;
}

const lock = (what: string, table: Table, busyRoots: (rows: RowSet) => SQL): Lock => ({
  what,
  needs: needsToLock(table),
  query: (rows) => sql`select to_json(array(${busyRoots(rows)})) as busy`,
});

const relatedRows = (table: Table, join: Join, rowSet: RowSet): SQL =>
  sql`select _batch._root, ${column(join.alias, "tableoid")}, ${column(join.alias, "ctid")}
    from ${rowsOf(table, rowSet)}
    join ${aliased(join.table, join.alias)} on ${join.on}`;

/** The rows that a step may write on account of the given ones. */
export function rowsWritten(
  { rule }: GroupSet,
  { related }: DatabaseStep,
  rows: RowSet,
  limit?: number,
): RowSet {
  if (!related) return rows;
  return asRowSet(
    sql`${relatedRows(rule.table, related.join, rows)} where ${related.pending} ${atMost(limit)}`,
  );
}

/**
 * What must stand still once the policy's own rows are locked. Each is a statement of its own, so that it sees
 * what committed before the last was had. `limit` is the most related rows that a step will write.
 */
export function locksOf(groupSet: GroupSet, limit?: number): Lock[] {
  const { rule, steps } = groupSet;
  const newest = lock("the newest rows, which are kept", rule.table, (rows) => lockNewest(groupSet, rows));
  return [
    ...lockProtections(rule, (rows) => rows),
    ...(keepsNewest(rule) ? [newest] : []),
    ...steps.flatMap((step) =>
      isOutsideStep(step) ? lockNaming(rule, step) : lockChanged(groupSet, step, limit),
    ),
  ];
}

/** All the related rows, not just those that protect now: an update can turn any of them into a star. */
const lockProtections = (rule: Rule, protectedRows: (rows: RowSet) => RowSet): Lock[] =>
  protections(rule).map((join) =>
    lock("the rows that could protect them", join.table, (rows) =>
      lockWanted(join.table, "share", relatedRows(rule.table, join, protectedRows(rows))),
    ),
  );

/** While the spared rows are locked, a concurrent delete cannot leave the group empty. */
function lockNewest(groupSet: GroupSet, rowSet: RowSet): SQL {
  const { table, keep } = groupSet.rule;
  const counts = keep.flatMap(({ kind }, index) =>
    kind === "newest" ? [column("_g", `_keep${index}`)] : [],
  );
  const spared = sql`select _g._n, _newest.* from ${groupSettings(groupSet)}, lateral (
    select tableoid, ctid ${newestFirst(groupSet)} limit greatest(${list(counts)})) as _newest`;
  return sql`with _busy (_n) as materialized (${lockWanted(table, "share", spared)})
    select _batch._root from ${rowsOf(table, rowSet)}, ${groupSettings(groupSet)}
    where ${all([isInGroup(groupSet), sql`_g._n in (table _busy)`])}`;
}

/** A row that names a resource must not pass to another owner while the call is under way. */
function lockNaming(rule: Rule, { join }: OutsideStep): Lock[] {
  if (!join) return [];
  const naming = (rows: RowSet): SQL => relatedRows(rule.table, join, rows);
  return [
    lock("the rows that name resources", join.table, (rows) =>
      lockWanted(join.table, "update", naming(rows)),
    ),
    ...(overlaps(join.table, rule.table) ? lockProtections(rule, (rows) => asRowSet(naming(rows))) : []),
  ];
}

/** The other rows that a step changes, where undo copies them, we delete them, or a keep rule may apply to them. */
function lockChanged(groupSet: GroupSet, step: DatabaseStep, limit?: number): Lock[] {
  const { rule } = groupSet;
  const { related, cascade } = step;
  const written = (rows: RowSet): RowSet => rowsWritten(groupSet, step, rows, limit);
  const locks: Lock[] = [];
  if (related) {
    const { table } = related.join;
    locks.push(
      lock("the related rows", table, (rows) =>
        lockWanted(table, "update", sql`select * from ${written(rows).relation}`),
      ),
    );
    if (overlaps(table, rule.table)) locks.push(...lockProtections(rule, written));
  }
  if (!cascade) return locks;

  const reachesKept = step.role === "remove" && threatensKept(rule);
  const isOurs = reachesKept || cascade.links.some(({ effect }) => effect === "with");
  const links = cascade.links.filter((link) =>
    rule.policy.undo ? !restricts(link) : isOurs && deletes(link),
  );
  if (links.length > 0) locks.push(lockReach(cascade, links, written));
  const descendants = (rows: RowSet): RowSet =>
    asRowSet(sql`with recursive ${reach(cascade, towards(cascade, [rule.table]), rows)}
      select _root, _oid, _tid from _reach where ${viaAny("_reach", numbersOf(reentries(cascade)))}`);
  return reachesKept ? [...locks, ...lockProtections(rule, descendants)] : locks;
}

/** Finds and locks in one statement, so that no address can pass to another row in between. */
function lockReach(cascade: Cascade, links: Link[], start: (rows: RowSet) => RowSet): Lock {
  const missed = [...new Set(links.map(({ child }) => child))].map((table) => {
    const numbers = numbersOf(links.filter(({ child }) => child === table));
    return sql`(${lockWanted(table, "update", sql`select _root, _oid, _tid from _reach where ${viaAny("_reach", numbers)}`)})`;
  });
  return {
    what: "what foreign keys lead to",
    needs: links.flatMap(({ parent, child }) => [
      { table: parent, privilege: "SELECT" },
      ...needsToLock(child),
    ]),
    repeats: links.some((link) => causesOf(cascade, link).some((number) => number > 0)),
    query: (rows) => sql`with recursive ${reach(cascade, links, start(rows))},
        _busy as materialized (${unionAll(missed)})
      select to_json(array(table _busy)) as busy,
        (select count(*) from _reach where _link > 0 and _root not in (table _busy)) as rows`,
  };
}
