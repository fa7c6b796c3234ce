import { hasSubquery, namesIn, sqlIn } from "../policy/values/fragment.ts";
import { columnsNamed, displayName, overlaps, type Table } from "../postgres/catalog/catalog.ts";
import { BindError, type Binder, bindAction } from "./binder.ts";
import { deletes, isLoose, type Link, numbersOf, towards } from "./family/links.ts";
import { gradualLinks } from "./family/parts.ts";
import { columnsOn } from "./pairs.ts";
import type { ResourceColumn } from "./resources/columns.ts";
import type { Rule } from "./rule.ts";
import {
  type DatabaseStep,
  isDatabaseStep,
  isOutsideStep,
  isRanked,
  linksOf,
  type OutsideStep,
  type Step,
  wholeRule,
  withStops,
} from "./rule.ts";

/** Adds a step, before each delete or `set`, for each of the `resources` that it would orphan. Says which steps commit before the calls. */
export async function withResources(binder: Binder, written: Step[]): Promise<Step[]> {
  const steps: Step[] = [];
  for (const step of written) {
    await binder.part(step.path ?? [], async () => {
      if (step.role === "remove") steps.push(...(await resourcesOf(binder, step)));
      if (step.role === "write") steps.push(...(await overwrittenResources(binder, step, steps)));
    });
    steps.push(step);
  }

  // A copy must be made exactly once, which only the transaction that finishes the row can promise.
  const first = steps.findIndex(({ role }) => role === "outside" || role === "accompany");
  const isListed = steps.some((step) => isOutsideStep(step) && !step.below);
  const border = isListed
    ? first
    : steps.slice(0, Math.max(first, 0)).findLastIndex((step) => detaches(step, steps)) + 1;
  const staged = steps.map((step, index) => ({ ...step, commitsFirst: index < border }));
  for (const [index, step] of staged.entries()) {
    await binder.part(step.path ?? [], () => checkOrder(step, staged.slice(index + 1)));
  }
  return staged;
}

async function resourcesOf(binder: Binder, step: DatabaseStep): Promise<OutsideStep[]> {
  const all = step.family?.links ?? [];
  const steps: OutsideStep[] = [];
  for (const { table, action } of binder.graph.resources) {
    const ending = all.filter((link) => deletes(link) && overlaps(link.child, table));
    const via = [...(!step.action.related && overlaps(table, binder.table) ? [0] : []), ...numbersOf(ending)];
    if (via.length === 0) continue;
    if (binder.table.key.length === 0) {
      throw new BindError(
        `rows with resources go with these, so "${displayName(binder.table)}" needs a primary key, to find each row again.`,
      );
    }
    const bound = await bindAction({ ...binder, table }, { ...action, if: step.action.if });
    if (!bound || !isOutsideStep(bound)) continue;
    const columns = bound.columns.map((each) => ({ ...each, other: { needsOwner: false } }));
    steps.push({ ...bound, columns, path: step.path, below: { table, links: towards(all, ending), via } });
  }
  return steps;
}

/** The steps are as if the policy had listed them before the `set`, for just the columns that it overwrites. */
async function overwrittenResources(
  binder: Binder,
  set: DatabaseStep,
  earlier: Step[],
): Promise<OutsideStep[]> {
  const holder = set.related?.join.table ?? binder.table;
  const listed = earlier.filter(isOutsideStep).flatMap(({ columns }) => columns);
  const steps: OutsideStep[] = [];
  for (const { action } of binder.graph.resources.filter(({ table }) => overlaps(table, holder))) {
    const own = { ...action, if: set.action.if, related: set.action.related };
    const bound = await bindAction(binder, own);
    if (!bound || !isOutsideStep(bound)) continue;
    const columns = bound.columns.filter(
      (each) =>
        writesTo(set, holder, columnsReadBy(each)) &&
        !listed.some((other) => other.store === each.store && other.written === each.written),
    );
    if (!columns.some(({ store }) => store === bound.store)) continue;
    const computed = columns
      .flatMap(columnsReadBy)
      .find((each) => ["sql", "without"].includes(set.writes?.[each] ?? ""));
    if (computed) {
      throw new BindError(
        `"${computed}" names a resource, and its { sql } value may or may not name the same one. ` +
          `Set it to null or a literal, or put the ${action.kind} before this set.`,
      );
    }
    const literals = ({ column }: ResourceColumn) => set.literals?.[column?.name ?? ""] ?? [];
    const spared = columns.map((each) => ({
      ...each,
      constants: [each.constants ?? [], literals(each)].flat(),
    }));
    steps.push({ ...bound, columns: spared, path: set.path });
  }
  return steps;
}

const columnsReadBy = ({ column, written }: ResourceColumn): string[] =>
  column ? [column.name] : namesIn(written);

/** Under `gradually`, SQL that reads the family would get another answer once a part of it had gone. */
export function refuseReadingFamily(rule: Rule): void {
  const { policy, steps, table } = rule;
  const actions = steps.filter(isDatabaseStep).map(({ action }) => ({ ...action, related: undefined }));
  const keeps = policy.keep.filter(({ kind }) => kind !== "related");
  const written = sqlIn({ ...policy, keep: keeps, actions, guard: undefined, pace: undefined });
  const names = new Set(written.filter(hasSubquery).flatMap(namesIn));
  const read = gradualLinks(wholeRule(rule)).find(
    ({ child }) =>
      names.has(child.name) ||
      rule.reads.flatMap(withStops).some((join) => overlaps(join.table, child)) ||
      (overlaps(child, table) && isRanked(rule)),
  );
  if (!read) return;
  throw new BindError(
    `the policy reads "${displayName(read.child)}", from which gradually deletes first, so it would get a wrong answer. ` +
      "Say that with a keep rule, or take gradually out.",
  );
}

const writesTo = (step: Step, table: Table, columns: string[]): boolean =>
  isDatabaseStep(step) &&
  overlaps(step.related?.join.table ?? step.family?.root ?? table, table) &&
  columns.some((name) => step.writes?.[name]);

/** It writes a column by which rows hang on the policy's, so that they may no longer be in the family. */
export const cuts = (step: Step, links: Link[]): boolean =>
  links.some((link) => deletes(link) && writesTo(step, link.child, columnsOn("theirs", link.pairs)));

const detaches = (step: Step, steps: Step[]): boolean =>
  cuts(
    step,
    steps.filter(isOutsideStep).flatMap(({ below }) => below?.links ?? []),
  );

/** A `set` must not overwrite what a later `set` finds its related rows by, or those would keep their values. */
function refuseHiding(step: Step, { related, writes = {} }: DatabaseStep): void {
  if (!related || !isDatabaseStep(step)) return;
  const { join } = related;
  const writtenOf = (table: Table, read: string[]): string[] =>
    columnsNamed(table, read)
      .flatMap((each) => (each.generated ? namesIn(each.default ?? "") : [each.name]))
      .filter((name) => writesTo(step, table, [name]));
  const own = step.related?.join;
  // The rows that it hides have then got a value for each of the later set's columns.
  const standsIn = own && Object.keys(writes).every((name) => writesTo(step, join.table, [name]));
  const isOnSameRows =
    own && String(columnsOn("theirs", own.pairs)) === String(columnsOn("theirs", join.pairs));
  const [hiding] = withStops(join).flatMap((each) => {
    const { own: from, table, pairs, filterNames, ownFilter } = each.through?.last ?? each;
    const filtered = each !== join || isOnSameRows ? filterNames : [];
    return [
      ...writtenOf(from, [...columnsOn("ours", pairs), ...(ownFilter ? filterNames : [])]),
      ...(each === join && standsIn ? [] : writtenOf(table, [...columnsOn("theirs", pairs), ...filtered])),
    ];
  });
  if (hiding === undefined) return;
  throw new BindError(
    `this sets "${hiding}", by which a later set finds its rows of "${displayName(join.table)}". Set "${hiding}" after that action.`,
  );
}

/** Orders in which a later action would miss its rows, or a resource would be orphaned, or one of a surviving row deleted. */
function checkOrder(step: Step, later: Step[]): void {
  for (const each of later.filter(isDatabaseStep)) refuseHiding(step, each);
  for (const link of linksOf({ steps: later }).filter((each) => isLoose(each) && !cuts(step, [each]))) {
    const written = [
      ...link.filterNames.filter((name) => writesTo(step, link.child, [name])),
      ...[...columnsOn("ours", link.pairs), ...(link.parentFilter ? link.filterNames : [])].filter((name) =>
        writesTo(step, link.parent, [name]),
      ),
    ];
    if (written.length > 0) {
      throw new BindError(
        `this sets "${written[0]}", by which a later delete finds its rows of "${displayName(link.child)}". Do it in an earlier policy.`,
      );
    }
  }
  const gradual = later.filter(isDatabaseStep).find(({ apart }) => apart);
  const links = gradual?.family?.links ?? [];
  const join = isOutsideStep(step) ? step.join : undefined;
  if (join && links.some((link) => deletes(link) && overlaps(link.child, join.table))) {
    throw new BindError(
      `gradually would delete rows of "${displayName(join.table)}" before this reads them. Move it to that table's resources, in "tables".`,
    );
  }
  if (cuts(step, links)) {
    throw new BindError(
      "this takes rows out of the family, but gradually would delete them first. Do it in an earlier policy.",
    );
  }
  if (!step.commitsFirst && detaches(step, later)) {
    throw new BindError(
      "this takes rows with resources out of the family, so it must come before any copy or outside action.",
    );
  }
  for (const reader of step.commitsFirst ? later.filter(isOutsideStep) : []) {
    const holder = reader.below?.table ?? reader.join?.table;
    const isDeleted =
      !reader.below &&
      linksOf({ steps: [step] }).some((link) => holder && deletes(link) && overlaps(link.child, holder));
    const isOverwritten =
      holder && reader.below && writesTo(step, holder, reader.columns.flatMap(columnsReadBy));
    if (isDeleted || isOverwritten) {
      throw new BindError(
        `this commits before ${reader.action.kind} has read "${holder && displayName(holder)}", and would orphan what its rows name. Move it after the outside actions.`,
      );
    }
  }
}
