import { type SQL, sql } from "drizzle-orm";
import { threatensKept } from "./blocked.ts";
import {
  type Cascade,
  causesOf,
  deletes,
  type Link,
  overlaps,
  reentries,
  restricts,
  towards,
} from "./cascade.ts";
import type { Table } from "./catalog.ts";
import type { Cohort } from "./cohort.ts";
import type { Transaction } from "./database.ts";
import { groupColumns } from "./groups.ts";
import { groupSettings, isInGroup, newestFirst, sourceOf } from "./predicate.ts";
import { numbersOf, reach, viaAny } from "./reach.ts";
import {
  addressOf,
  asTexts,
  hasKeyIn,
  isAt,
  keyOf,
  type Row,
  type Seed,
  seeded,
  seedFrom,
  seedOf,
  without,
} from "./rows.ts";
import {
  type DatabaseStep,
  isDatabaseStep,
  isExternalStep,
  type Join,
  keepsNewest,
  protections,
  type Rule,
} from "./rule.ts";
import { aliased, all, atMost, column, list, name, qualified, unionAll } from "./sql.ts";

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
  const protect = (rows: (seed: Seed) => Seed): LockQuery[] =>
    protections(rule).map((join) => (seed) => lockProtection(table, join, rows(seed)));
  const worksOn = cohort.steps.flatMap((step): LockQuery[] => {
    const join = isExternalStep(step) ? step.join : step.related?.join;
    if (!join) return [];
    // A row that names a resource must not pass to another owner while the call is under way.
    if (isExternalStep(step))
      return [(seed) => lockWanted(join.table, "update", relatedRows(table, join, seed))];
    const rows = (seed: Seed): Seed => rowsWritten(cohort, step, seed, limit);
    return [
      (seed) => lockWanted(join.table, "update", sql`select * from ${rows(seed).relation}`),
      ...(overlaps(join.table, table) ? protect(rows) : []),
    ];
  });
  return [
    ...protect((seed) => seed),
    ...(keepsNewest(rule) ? [(seed: Seed) => lockNewest(cohort, seed)] : []),
    ...worksOn,
  ];
}

const asSeed = (rows: SQL): Seed => ({ relation: sql`(${rows}) as _seed (_root, _oid, _tid)` });

/** The rows that a step may write on account of the seed's. */
export function rowsWritten(cohort: Cohort, { related }: DatabaseStep, seed: Seed, limit?: number): Seed {
  if (!related) return seed;
  return asSeed(
    sql`${relatedRows(cohort.rule.table, related.join, seed)} where ${related.pending} ${atMost(limit)}`,
  );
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
  const { rule } = cohort;
  for (const step of cohort.steps.filter(isDatabaseStep)) {
    if (step.cascade) locked = await lockDescendants(tx, rule, locked);
    if (step.overwrites && rule.policy.undo) {
      const written = (seed: Seed): Seed => rowsWritten(cohort, step, seed, limit);
      locked = await lockReach(tx, step.overwrites, step.overwrites.links, locked, written);
    }
  }
  return locked;
}

async function lockDescendants(tx: Transaction, rule: Rule, rows: Row[]): Promise<Row[]> {
  const { cascade, table } = rule;
  let locked = await lockReach(tx, cascade, lockedLinks(rule), rows, (seed) => seed);
  for (const join of threatensKept(rule) ? protections(rule) : []) {
    const own = asSeed(sql`with recursive ${reach(cascade, towards(cascade, [table]), seedOf(locked))}
      select _root, _oid, _tid from _reach where ${viaAny("_reach", numbersOf(reentries(cascade)))}`);
    locked = await without(tx, locked, lockProtection(table, join, own));
  }
  return locked;
}

/**
 * Finds and locks in one statement, so that no address can pass to another row in between. A row can gain
 * children until it is locked itself, so this goes on until a look finds no more rows than the last.
 */
async function lockReach(
  tx: Transaction,
  cascade: Cascade,
  links: Link[],
  rows: Row[],
  start: (seed: Seed) => Seed,
): Promise<Row[]> {
  const isShallow = links.every((link) => causesOf(cascade, link).every((number) => number === 0));
  const missed = [...new Set(links.map(({ child }) => child))].map((table) =>
    lockWanted(
      table,
      "update",
      sql`select _root, _oid, _tid from _reach
        where ${viaAny("_reach", numbersOf(links.filter(({ child }) => child === table)))}`,
    ),
  );
  let [locked, held] = [rows, 0];
  while (links.length > 0 && locked.length > 0) {
    const [look] = await tx.rows<{ busy: number[]; rows: number }>(sql`
      with recursive ${reach(cascade, links, start(seedOf(locked)))},
        _busy as materialized (${unionAll(missed.map((query) => sql`(${query})`))})
      select to_json(array(table _busy)) as busy,
        (select count(*) from _reach where _link > 0 and _root not in (table _busy)) as rows`);
    const busy = new Set(look?.busy);
    locked = locked.filter((_, index) => !busy.has(index + 1));
    if (isShallow || (busy.size === 0 && look?.rows === held)) break;
    held = look?.rows ?? 0;
  }
  return locked;
}
