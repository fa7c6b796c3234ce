import { type SQL, sql } from "drizzle-orm";
import type { Blocker } from "../../core/results.ts";
import { retrying } from "../../core/retry.ts";
import { formatNumber } from "../../core/words.ts";
import { describeKeep } from "../../policy/describe.ts";
import { flowScalar } from "../../policy/scalar.ts";
import { displayName, fullName } from "../../postgres/catalog/catalog.ts";
import type { Database, Transaction } from "../../postgres/client/database.ts";
import { aliased, all, any, name } from "../../postgres/sql.ts";
import { readBacklog } from "../../rule/count.ts";
import { isAsked } from "../../rule/erasure/person.ts";
import { canBeBlocked } from "../../rule/family/blockers.ts";
import { keepsOn } from "../../rule/family/graph.ts";
import { isPending } from "../../rule/predicate.ts";
import type { GroupSet, Rule } from "../../rule/rule.ts";
import { stepsOn } from "../../rule/rule.ts";
import { type Copies, lostColumns, readCopies } from "../../saved/copies.ts";
import { inOtherCase } from "./letter-case.ts";
import { asRemembered } from "./marks.ts";
import { dueIn, isKeptIn, mustStay, type Search, type Traced, trace } from "./purge.ts";
import { stillWaiting } from "./resources.ts";
import { stampedBefore } from "./stamps.ts";
import type { Staying } from "./staying.ts";
import { countEach, countStaying, everywhere, keptFromActions, passedOver, stayingOf } from "./staying.ts";
import { personOf, type Tracing, type Trail, trailsOf } from "./trails.ts";
import { isKeyReused } from "./vacancy.ts";

/* A receipt rests on these queries alone, and never on what a job believes that it did. */

export interface Sighting {
  /** The person's row is in its table, or rows of theirs stay. */
  isKnown: boolean;
  /** What is still to be erased, in sentences. */
  left: string[];
  /** What keeps all that from being erased. */
  holds: Staying;
  /** Kept rows that the actions pass over. The rest is erased, and these go when their hold is lifted. */
  kept: Staying;
  /** What stays on purpose. */
  staying: Staying;
}

/** With every action that the file does not switch off, so that what a lookup has switched off still counts as left. */
export const groupSetOf = (rule: Rule): GroupSet => ({
  rule,
  steps: stepsOn(rule),
  groups: [{ values: [], size: 0, newest: [] }],
  now: "now",
});

const rowsOf = (rows: number, table: string): string =>
  `${formatNumber(rows)} ${rows === 1 ? "row" : "rows"} of ${table}`;

const SERIALIZATION_FAILURE = "40001";
/** A transaction for `look`. With one snapshot, no row can slip by on its way into an undo record, or out of one. */
export const inSnapshot = <T>(database: Database, work: (tx: Transaction) => Promise<T>): Promise<T> =>
  retrying(
    () => database.transaction(work, { repeatable: true }),
    ({ code }) => code === SERIALIZATION_FAILURE,
    [0, 0, 5, 5, 10, 20, 50, 100, 200],
  );

const REUSED =
  "A new row has been given this key since the person's went, so nothing more is erased. If it is theirs too, erase the key again.";

/** Changes nothing: the marks that it needs are taken back. */
export function look(outer: Transaction, tracing: Tracing): Promise<Sighting> {
  return outer.savepoint(async (tx) => {
    const isReused = await isKeyReused(tx, tracing);
    const own = isReused ? { exists: false, left: [] } : await inTables(tx, tracing);
    const traced = await trace(tx, tracing);
    const { searches, copies } = traced;
    const left = [
      ...own.left,
      ...(isReused ? [] : await unwritten(tx, tracing)),
      ...(await astray(tx, tracing)),
      ...(isReused ? [] : await unmatched(tx, tracing)),
      ...(isReused ? [] : await miscased(tx, tracing, copies)),
      ...(await stillWaiting(tx, tracing.id)),
      ...(await inCopies(tx, tracing, traced.promising)),
      ...(await beyondSearch(tx, tracing, traced)),
    ];
    if (isReused && left.length > 0) left.push(REUSED);
    const holds = left.length > 0 && !isReused ? await holdsOn(tx, tracing) : [];
    const staying = await stayingOf(tx, tracing, searches, copies);
    const kept = isReused ? [] : await keptFromActions(tx, tracing, copies);
    await tx.rollback();
    return { isKnown: own.exists || staying.length > 0, left, holds, kept, staying };
  });
}

async function inTables(
  tx: Transaction,
  { rule, key }: Tracing,
): Promise<{ exists: boolean; left: string[] }> {
  const { table } = rule;
  const rows = await tx.rows<{ pending: boolean }>(
    sql`select ${isPending(groupSetOf(rule))} as pending from ${aliased(table)} where ${isAsked(table, [key])}`,
  );
  if (!rows.some(({ pending }) => pending)) return { exists: rows.length > 0, left: [] };
  const blockers = (await blockersOf(tx, rule)).map(describeBlocker);
  const unfinished = `The actions are not done for the row of ${displayName(table)}.`;
  return { exists: true, left: blockers.length > 0 ? blockers : [unfinished] };
}

async function unwritten(tx: Transaction, tracing: Tracing): Promise<string[]> {
  const places = stampedBefore(tracing);
  const counts = await countEach(
    tx,
    places.map(({ from }) => from),
  );
  return places.flatMap(({ table }, index) =>
    counts[index]
      ? `{ sql } values were not set in ${rowsOf(counts[index], displayName(table))}, stamped before the request. ` +
        "Clear that stamp, or have the erasure stamp a column of its own."
      : [],
  );
}

const unmatched = async (tx: Transaction, tracing: Tracing): Promise<string[]> =>
  (await countStaying(tx, passedOver(tracing, false))).map(
    ({ table, rows }) =>
      `No action's where matches ${rowsOf(rows, table)}. Widen one, or add a retain for those rows.`,
  );

const miscased = async (tx: Transaction, tracing: Tracing, copies: Copies[]): Promise<string[]> =>
  (await inOtherCase(tx, tracing, copies)).map(
    ({ table, rows, join }) =>
      `The join misses ${rowsOf(rows, displayName(table))} with the person's value in another letter case. If that means the same person, add an action for those rows, with related: ${flowScalar(displayName(table))}, ${join}`,
  );

const blockersOf = async (tx: Transaction, rule: Rule): Promise<Blocker[]> =>
  canBeBlocked(groupSetOf(rule)) ? (await readBacklog(tx, groupSetOf(rule))).blockers : [];

function describeBlocker({ table, key, kept, cause, with: tables }: Blocker): string {
  if (kept)
    return `A delete would take rows of ${table} that must stay: ${kept}. Overwrite their parent with set instead.`;
  if (cause === "owned") {
    return (
      `Rows of ${table} that belong to somebody else block a delete, by ${key}. Clear that reference in an earlier set. ` +
      `To delete those rows too, give the delete with: [${tables?.map(flowScalar).join(", ")}]`
    );
  }
  const remedy = tables
    ? "Give that delete with: all, or decide those rows in an earlier action."
    : "An earlier action must decide those rows.";
  return `Rows of ${table} block a delete${key ? `, by ${key}` : ""}. ${remedy}`;
}

/** The keep rules that hold the person's row, or its copy, or a row that the deletes would take. */
export async function holdsOn(tx: Transaction, tracing: Tracing): Promise<Staying> {
  const { rule, key, marks } = tracing;
  const { table, policy, graph, catalog } = rule;
  const own = policy.keep.flatMap((keep, index) => {
    const bound = rule.keep[index];
    return bound && bound.kind !== "newest" ? [{ ...bound, reason: keep.reason ?? describeKeep(keep) }] : [];
  });
  const keeps = [
    ...own,
    ...graph.keeps.flatMap((each) => keepsOn([each], table).map((keep) => ({ ...keep, reason: each.words }))),
  ];
  const copies = keeps.length > 0 ? await readCopies(tx, catalog.within(tx)) : [];
  const held = await countStaying(
    tx,
    keeps.flatMap(({ kind, condition, reason }) => {
      const isGone = sql`not exists (select from ${aliased(table)} where ${isAsked(table, [key])})`;
      // A hold in another table outlives the person's row.
      const remembered = sql`(select * from ${asRemembered(marks, personOf(tracing))} as ${name(table.name)} where ${isGone} and ${condition} limit 1) as _held`;
      const places = [
        ...everywhere(table, all([isAsked(table, [key]), condition]), copies),
        ...(kind === "related" ? [remembered] : []),
      ];
      return places.map((from) => ({ table, from, reason }));
    }),
  );
  const blockers = graph.keeps.length > 0 ? await blockersOf(tx, rule) : [];
  const inFamily = graph.keeps.filter((each) =>
    blockers.some((blocker) => blocker.kept === each.words && blocker.table === displayName(each.table)),
  );
  return [...held, ...inFamily.map((each) => ({ table: fullName(each.table), reason: each.words, rows: 0 }))];
}

/** The rows of a trail that have outlived their parent, and are still to be erased. */
export const straysOn = (tracing: Tracing, { table, strays, overwrite }: Trail): SQL =>
  all([strays?.condition ?? sql`false`, sql`not ${(overwrite ? isKeptIn : mustStay)(tracing, table)}`]);

export async function findStrays(
  tx: Transaction,
  tracing: Tracing,
): Promise<{ trail: Trail; rows: number }[]> {
  const trails = trailsOf(tracing).filter(({ strays }) => strays);
  const counts = await countEach(
    tx,
    trails.map((trail) => sql`${aliased(trail.table)} where ${straysOn(tracing, trail)}`),
  );
  return trails.map((trail, index) => ({ trail, rows: counts[index] ?? 0 })).filter(({ rows }) => rows > 0);
}

const astray = async (tx: Transaction, tracing: Tracing): Promise<string[]> =>
  (await findStrays(tx, tracing)).map(
    ({ trail, rows }) =>
      `${rowsOf(rows, displayName(trail.table))} outlived the row referred to, since no foreign key was enforced.`,
  );

async function inCopies(tx: Transaction, tracing: Tracing, searches: Search[]): Promise<string[]> {
  const counts = await countEach(
    tx,
    searches.map((search) => {
      const { removal, overwrite } = dueIn(tracing, search);
      const due = any([removal, overwrite?.condition].flatMap((each) => each ?? []));
      return search.copies.matching(search.trail.table, due);
    }),
  );
  const found = searches
    .filter((_, index) => counts[index])
    .map(({ trail }) => `The retention schema still has copies of rows of ${displayName(trail.table)}.`);
  return [...new Set(found)];
}

/**
 * No trail leads into a table or a column that has been renamed or dropped since it was copied, and it may be the very
 * link. But a row can hang on the person only by the value of a marked row, so the others hold up nobody.
 */
async function beyondSearch(tx: Transaction, { marks }: Tracing, traced: Traced): Promise<string[]> {
  const suspects = traced.copies
    .map((copies) => ({
      copies,
      columns: traced.renamed.includes(copies) ? copies.columns : lostColumns(copies),
    }))
    .filter(({ columns }) => columns.length > 0);
  const counts = await countEach(
    tx,
    suspects.map(({ copies, columns }) => copies.having(columns, marks.values)),
  );
  return [...new Set(suspects.filter((_, index) => counts[index]).map(({ copies }) => fullName(copies)))].map(
    (table) =>
      `The retention schema has copies from ${table} that cannot be searched, because the table or a column ` +
      "has been renamed or dropped since. The request is met once they have expired.",
  );
}
