import { type SQL, sql } from "drizzle-orm";
import { threatensKept } from "./blocked.ts";
import { deletes, type Link, overlaps, restricts } from "./cascade.ts";
import type { Table } from "./catalog.ts";
import type { Cohort } from "./cohort.ts";
import type { Transaction } from "./database.ts";
import { groupColumns } from "./groups.ts";
import { groupSettings, isInGroup, newestFirst, sourceOf } from "./predicate.ts";
import { readDescendants } from "./reach.ts";
import {
  addressOf,
  asTexts,
  hasKeyIn,
  isAmong,
  isAt,
  keyOf,
  type Row,
  type Seed,
  seeded,
  seedFrom,
  seedOf,
  without,
} from "./rows.ts";
import { isExternalStep, type Join, keepsNewest, protections, type Rule } from "./rule.ts";
import { aliased, all, atMost, column, list, name, qualified } from "./sql.ts";

/*
 * No lock is waited for. Each query here takes what is free and names the `_root`s for which something was
 * not, and those sit this batch out: whoever holds the lock may be about to protect them.
 */

/** Locks the rows of `wanted (_root, _oid, _tid)`. It is materialised so that nothing else is locked. */
export function lockWanted(table: Table, mode: "update" | "share", wanted: SQL): SQL {
  return sql`with _wanted (_root, _oid, _tid) as materialized (${wanted})
    select distinct _root from _wanted
    where not exists (
      select from ${qualified(table)} as _row where ${isAt("_row", "_wanted")}
      for ${sql.raw(mode)} skip locked)`;
}

/**
 * Reads each row's key and address under its lock. An address from an earlier statement may be another row's
 * by now. `for update`, and nothing weaker, makes the insert of a protecting child wait for its foreign key.
 */
export const lockByKey = (rule: Rule, among: SQL): SQL =>
  sql`select ${keyOf(rule.table)} as key, ${addressOf(rule.table.name)}, ${asTexts(groupColumns(rule))} as group
    from ${aliased(rule.table)} where ${among}
    for update skip locked`;

const lockOwn = (table: Table, seed: Seed): SQL =>
  sql`with _locked (_oid, _tid) as materialized (
      select tableoid, ctid from ${aliased(table)} where ${isAmong(table, seed)}
      for update skip locked)
    select _root from ${seed.relation}
    where not exists (select from _locked where _locked._tid = _seed._tid and _locked._oid = _seed._oid)`;

/** Finds and locks in one go, and fails if a row is busy. */
export function lockingSearch(cohort: Cohort, where: SQL): SQL {
  const own = cohort.rule.table.name;
  return sql`select array_agg(tableoid)::text as oids, array_agg(ctid)::text as tids from (
      select ${column(own, "tableoid")}, ${column(own, "ctid")} from ${sourceOf(cohort)} where ${where}
      for update of ${name(own)} nowait) as _locked`;
}

/** Undefined where nothing matches. */
export async function lockMatching(tx: Transaction, cohort: Cohort, where: SQL): Promise<Seed | undefined> {
  const [locked] = await tx.rows<{ oids: string | null; tids: string }>(lockingSearch(cohort, where));
  return locked?.oids ? seedFrom(locked.oids, locked.tids) : undefined;
}

const relatedRows = (table: Table, join: Join, seed: Seed): SQL =>
  sql`select _seed._root, ${column(join.alias, "tableoid")}, ${column(join.alias, "ctid")}
    from ${seeded(table, seed)}
    join ${aliased(join.table, join.alias)} on ${join.on}`;

/** All the related rows, not just those that protect now: an update can turn any of them into a star. */
const lockProtection = (table: Table, join: Join, seed: Seed): SQL =>
  lockWanted(join.table, "share", relatedRows(table, join, seed));

/** While the spared rows are locked, a concurrent delete cannot leave the group empty. */
function lockNewest(cohort: Cohort, seed: Seed): SQL {
  const { table, keep } = cohort.rule;
  const counts = keep.flatMap(({ kind }, index) =>
    kind === "newest" ? [column("_g", `_keep${index}`)] : [],
  );
  const spared = sql`select _g._n, _newest.* from ${groupSettings(cohort)}, lateral (
    select tableoid, ctid ${newestFirst(cohort)} limit greatest(${list(counts)})) as _newest`;
  return sql`with _busy (_n) as materialized (${lockWanted(table, "share", spared)})
    select _seed._root from ${seeded(table, seed)}, ${groupSettings(cohort)}
    where ${all([isInGroup(cohort), sql`_g._n in (table _busy)`])}`;
}

type LockQuery = (seed: Seed) => SQL;

/**
 * Those that come once the policy's own rows are locked: each in a statement of its own, so that it sees what
 * committed before the last was had.
 */
export function laterLocks(cohort: Cohort, limit?: number): LockQuery[] {
  const { rule } = cohort;
  const { table } = rule;
  const lockForUpdate =
    (join: Join, narrowing = sql``) =>
    (seed: Seed) =>
      lockWanted(join.table, "update", sql`${relatedRows(table, join, seed)} ${narrowing}`);
  const worksOn = cohort.steps.flatMap((step) => {
    // A row that names a resource must not pass to another owner while the call is under way.
    if (isExternalStep(step)) return step.join ? [lockForUpdate(step.join)] : [];
    const { related } = step;
    return related ? [lockForUpdate(related.join, sql`where ${related.pending} ${atMost(limit)}`)] : [];
  });
  return [
    ...protections(rule).map((join) => (seed: Seed) => lockProtection(table, join, seed)),
    ...(keepsNewest(rule) ? [(seed: Seed) => lockNewest(cohort, seed)] : []),
    ...worksOn,
  ];
}

/** The links whose rows must hold still: those that undo copies, that we delete, or that may be kept. */
export function lockedLinks(rule: Rule): Link[] {
  const { links } = rule.cascade;
  if (rule.policy.undo) return links.filter((link) => !restricts(link));
  return threatensKept(rule) || links.some(({ effect }) => effect === "with") ? links.filter(deletes) : [];
}

/** Locks the rows and all that decides their fate, and returns those for which it could. */
export async function lockRows(tx: Transaction, cohort: Cohort, rows: Row[], limit?: number): Promise<Row[]> {
  const keys = rows.map(({ key }) => key);
  let locked = await tx.rows<Row>(lockByKey(cohort.rule, hasKeyIn(cohort.rule.table, keys)));
  for (const query of laterLocks(cohort, limit)) {
    if (locked.length > 0) locked = await without(tx, locked, query(seedOf(locked)));
  }
  const isDelete = cohort.steps.some(({ action }) => action.kind === "delete");
  return isDelete ? lockDescendants(tx, cohort.rule, locked) : locked;
}

/** A row can move or gain children until it is locked itself, so this goes on until a look finds nothing new. */
async function lockDescendants(tx: Transaction, rule: Rule, rows: Row[]): Promise<Row[]> {
  const links = lockedLinks(rule);
  const held = new Set<string>();
  let locked = rows;
  for (;;) {
    const found = await readDescendants(tx, rule.cascade, links, locked);
    const fresh = found.filter(({ oid, tid }) => !held.has(oid + tid));
    if (fresh.length === 0) return locked;

    const busy = new Set<Row>();
    for (const table of new Set(fresh.map(({ link }) => link.child))) {
      const inTable = fresh.filter(({ link }) => link.child === table);
      const seed = seedOf(inTable);
      const mayBeKept = overlaps(table, rule.table)
        ? protections(rule).map((join) => lockProtection(rule.table, join, seed))
        : [];
      const missed = new Set<number>();
      for (const query of [lockOwn(table, seed), ...mayBeKept]) {
        for (const { _root } of await tx.rows<{ _root: number }>(query)) missed.add(_root - 1);
      }
      for (const [index, { root, oid, tid }] of inTable.entries()) {
        if (missed.has(index)) busy.add(root);
        else held.add(oid + tid);
      }
    }
    locked = locked.filter((row) => !busy.has(row));
  }
}
