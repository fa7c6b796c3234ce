import { type SQL, sql } from "drizzle-orm";
import { overlaps, type Table } from "../../postgres/catalog/catalog.ts";
import { asRowSet, isAt, type RowSet, rowsOf } from "../../postgres/rows.ts";
import { aliased, all, atMost, column, list, name, qualified, unionAll } from "../../postgres/sql.ts";
import { groupSettings, isInGroup, newestFirst } from "../predicate.ts";
import {
  decidingJoins,
  type GroupSet,
  guardedLinksOf,
  isDatabaseStep,
  isOutsideStep,
  isRecorded,
  type Join,
  keepsNewest,
  linksOf,
  type Need,
  needsToLock,
  protections,
  type Rule,
  relatedJoin,
  removesRows,
  type Step,
} from "../rule.ts";
import { keepsOn } from "./graph.ts";
import { keptSites } from "./kept.ts";
import { deletes, isLoose, type Link, numbersOf, restricts, towards } from "./links.ts";
import { ownershipLinks } from "./owners.ts";
import { outerOf, reachOnce, viaAny } from "./reach.ts";
import { otherParents, sharersOfWritten } from "./sharing.ts";
import { isWatched } from "./watch.ts";

/*
 * No lock is waited for. Each query here takes what is free and names the `_root`s for which something was
 * not, and those sit this batch out: whoever has the lock may be about to protect them.
 */

export interface Lock {
  /** What it locks, for a reader of `plan --sql`. */
  what: string;
  needs: Need[];
  /**
   * Gives `busy`, a list of `_root`s, and `rows`, how many it has locked for the others. `oids` and `tids` are the
   * addresses of those that it has locked where more could still arrive.
   */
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

const relatedRows = (join: Join, rows: RowSet): SQL =>
  sql`select _batch._root, ${column(join.alias, "tableoid")}, ${column(join.alias, "ctid")}
    from ${rowsOf(join.own, rows)}
    join ${join.from} on ${join.on}`;

/**
 * What must stand still once the policy's own rows are locked. Each is a statement of its own, so that it sees
 * what committed before the last was had. `limit` is the most related rows that a step will write.
 */
export function locksOf(groupSet: GroupSet, limit?: number): Lock[] {
  const { rule, steps } = groupSet;
  const newest = lock("the newest rows, which are kept", rule.table, (rows) => lockNewest(groupSet, rows));
  return [
    ...lockProtections([...decidingJoins(rule), ...steps.flatMap(stopsOf)], (rows) => rows),
    ...(keepsNewest(rule) ? [newest] : []),
    ...steps.flatMap((step) => lockRelated(rule, step, limit)),
    ...lockFamily(groupSet),
    ...lockSharers(groupSet),
  ];
}

/** The rows between the policy's own and those that a step acts on. None may pass to another owner meanwhile. */
const stopsOf = (step: Step): Join[] =>
  (relatedJoin(step) ?? (isDatabaseStep(step) ? step.deletesRelated?.join : undefined))?.through?.stops ?? [];

const PROTECTORS = "the rows that could protect them";

/** All the related rows, not just those that protect now: an update can turn any of them into a star. */
const lockProtectors = (join: Join, rows: RowSet): SQL =>
  lockWanted(
    join.table,
    join.hasRowsBelow ? "update" : "share",
    relatedRows({ ...join, from: aliased(join.table, join.alias) }, rows),
  );

export const lockProtections = (joins: Join[], protectedRows: (rows: RowSet) => RowSet): Lock[] =>
  joins.map((join) => lock(PROTECTORS, join.table, (rows) => lockProtectors(join, protectedRows(rows))));

const busyWithOuter = (busyRoots: SQL): SQL =>
  sql`_busy (_root) as (select _root from (${busyRoots}) as _missed union select ${outerOf} from _busy)`;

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

/** The related rows that a step writes, or that name what it deletes: none may pass to another owner meanwhile. */
function lockRelated(rule: Rule, step: Step, limit?: number): Lock[] {
  const join = relatedJoin(step);
  if (!join) return [];
  const pending = isDatabaseStep(step) ? sql`where ${step.related?.pending} ${atMost(limit)}` : sql``;
  const related = (rows: RowSet): SQL => sql`${relatedRows(join, rows)} ${pending}`;
  const keeps = overlaps(join.table, rule.table) ? rule.keep : keepsOn(rule.graph.keeps, join.table);
  return [
    lock("the related rows", join.table, (rows) => lockWanted(join.table, "update", related(rows))),
    ...lockProtections(protections(keeps), (rows) => asRowSet(related(rows))),
  ];
}

const SHARERS = "the rows that share related rows with them";

/** Where the policy's rows stay, a shared row is written once all its sharers have expired, so none of those may come to be kept. */
function lockSharers(groupSet: GroupSet): Lock[] {
  const ofWritten = groupSet.steps
    .filter(isDatabaseStep)
    .flatMap(({ related }) =>
      related?.join.isShareable && !removesRows(groupSet)
        ? [
            lock(SHARERS, related.join.own, (rows) =>
              lockWanted(related.join.own, "share", sharersOfWritten(groupSet, related, rows)),
            ),
          ]
        : [],
    );
  const ofLeft = linksOf(groupSet)
    .filter((link) => link.isShareable && (deletes(link) || removesRows(groupSet)))
    .map((link) =>
      lock(SHARERS, link.parent, (rows) =>
        lockWanted(link.parent, "share", otherParents(groupSet, link, rows)),
      ),
    );
  return [...ofWritten, ...ofLeft];
}

/** Those to the rows that undo copies, that name resources or that may be kept or somebody else's, and all on the way to them. */
export function lockedLinks(groupSet: GroupSet): Link[] {
  const { steps } = groupSet;
  const all = linksOf(groupSet);
  const copied = steps.filter(isDatabaseStep).filter(({ recordsItself }) => !recordsItself);
  const wanted = [
    ...(isRecorded(groupSet)
      ? linksOf({ steps: copied }).filter(({ effect }) => effect !== "write" && effect !== "restrict")
      : []),
    ...(isWatched(groupSet) ? all.filter(deletes) : []),
    ...keptSites(groupSet).flatMap(({ links }) => links),
    ...ownershipLinks(groupSet),
    ...steps.flatMap((step) => (isOutsideStep(step) ? step.below?.links : step.mustLock) ?? []),
    // PostgreSQL would cascade where we say that a row blocks, so no such row may arrive.
    ...all.filter((link) => restricts(link) && link.key?.onDelete === "cascade"),
  ];
  return towards(guardedLinksOf(groupSet), wanted).filter((link) => !restricts(link));
}

function lockFamily(groupSet: GroupSet): Lock[] {
  const links = lockedLinks(groupSet);
  if (links.length === 0) return [];
  const protecting = keptSites(groupSet).flatMap((site) =>
    site.joins.map((join) =>
      lock(PROTECTORS, join.table, (rows) => {
        const kept = asRowSet(
          sql`select _root, _oid, _tid from _reach where ${viaAny("_reach", numbersOf(site.links))}`,
        );
        return sql`with recursive ${reachOnce(towards(links, site.links), rows)}, ${busyWithOuter(lockProtectors(join, kept))} table _busy`;
      }),
    ),
  );
  return [lockReach(links), ...protecting];
}

/** Locks each table's rows among those of `relation`, and names the `_root`s for which some were busy. */
export function lockEach(tables: [Table, number[]][], relation: string, root: string): SQL {
  return unionAll(
    tables.map(([table, via]) => {
      const wanted = sql`select ${name(root)}, _oid, _tid from ${name(relation)} where ${viaAny(relation, via)}`;
      return sql`(${lockWanted(table, "update", wanted)})`;
    }),
  );
}

/** Finds and locks in one statement, so that no address can pass to another row in between. */
function lockReach(links: Link[]): Lock {
  const tables = [...new Set(links.map(({ child }) => child))].map((table): [Table, number[]] => [
    table,
    numbersOf(links.filter(({ child }) => child === table)),
  ]);
  return {
    what: "their families",
    needs: links.flatMap(({ parent, child }) => [
      { table: parent, privilege: "SELECT" },
      ...needsToLock(child),
    ]),
    repeats: links.some(({ causes }) => causes.some((number) => number > 0)),
    query: (
      rows,
    ) => sql`with recursive ${reachOnce(links, rows)}, ${busyWithOuter(lockEach(tables, "_reach", "_root"))}
      select to_json(array(table _busy)) as busy,
        (select count(*) from _reach where _link > 0 and _root not in (table _busy)) as rows, _loose.*
      from (select array_agg(_oid)::text as oids, array_agg(_tid)::text as tids
        from _reach where ${viaAny("_reach", numbersOf(links.filter(isLoose)))}) as _loose`,
  };
}
