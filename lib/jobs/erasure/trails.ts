import { type SQL, sql } from "drizzle-orm";
import type { SetStep } from "../../actions/set/step.ts";
import type { Assignment } from "../../actions/set/values.ts";
import { isToAssign, removing } from "../../actions/set/values.ts";
import type { Action } from "../../policy/types.ts";
import {
  type Catalog,
  columnsNamed,
  type ForeignKey,
  fullName,
  overlaps,
  type Table,
} from "../../postgres/catalog/catalog.ts";
import { ALWAYS, aliased, all, fragment } from "../../postgres/sql.ts";
import { isAsked, retainedWith, retainsOf } from "../../rule/erasure/person.ts";
import { type Graph, keysInto, projected } from "../../rule/family/graph.ts";
import { below, deletes, type Link, restricts } from "../../rule/family/links.ts";
import { columnsOn, matching, pairsOf } from "../../rule/pairs.ts";

import {
  type DatabaseStep,
  isDatabaseStep,
  type Join,
  type Pair,
  type Rule,
  stepsOn,
} from "../../rule/rule.ts";
import { gone, type Mark, type Marks, needsOwnMarks } from "./marks.ts";

/* The policy's links, restated by the values of marked rows, so that they fit copies and rows whose parent is gone. */

/** One way from the person to some rows of a table. Its conditions have that table in scope. */
export interface Trail {
  table: Table;
  condition: SQL;
  /** The mark that `condition` reads. Absent where the key alone says it. */
  from?: Mark;
  /** Where it leads from a table's rows to others of the same table: how those join. */
  loop?: { pairs: Pair[]; filter?: SQL };
  /** Given to the copies that it finds. */
  mark?: Mark;
  /** The rows in the table itself get the mark too. */
  marksTable?: boolean;
  /** Copies are taken out, unless they must stay. */
  removes: boolean;
  /** What the copies that are left are given, where `pending`. `link` has the columns by which they are found. */
  overwrite?: { assignments: Assignment[]; pending: SQL; link: string[] };
  /** Where no foreign key keeps rows from outliving their parent: those that have, and what the policy does to such rows. */
  strays?: { condition: SQL; pairs: Pair[]; action?: Action };
}

/** What is known of one request's person. */
export interface Tracing {
  /** The request's. */ id: string;
  rule: Rule;
  key: string;
  marks: Marks;
}

/** `index` tells apart the links that only some of the table's rows have. */
const person = ({ table }: Rule, index?: number): Mark => ({ name: `person ${index ?? ""}`.trim(), table });

/** Copies that go only because the copy of their parent has. */
const dropped = (table: Table): Mark => ({ name: `dropped from ${fullName(table)}`, table });

const isOrphan = (parent: Table, child: Table, pairs: Pair[]): SQL =>
  sql`not exists (select from ${aliased(parent, "_parent")} where ${matching(pairs, child.name, "_parent")})`;

export function trailsOf(tracing: Tracing): Trail[] {
  const { rule } = tracing;
  const steps = stepsOn(rule).filter(isDatabaseStep);
  return [
    { ...ownRows(tracing, person(rule)), removes: true },
    ...steps.flatMap((step) => heirsBelow(step, 0)).map((heir) => ownRows(tracing, gone(heir))),
    ...retainsOf(rule).flatMap(({ join, index }) => retaining(tracing, join, index).trails),
    ...steps.flatMap((step) =>
      step.related
        ? overwriting(tracing, step, step.related.join)
        : (step.family?.links ?? [])
            .filter(({ on }) => on === "delete")
            .flatMap((link) => deleting(tracing, step, link)),
    ),
  ];
}

const ownRows = ({ rule: { table }, key }: Tracing, mark: Mark, filter?: SQL): Trail => ({
  table: mark.table,
  condition: all([isAsked({ ...table, name: mark.table.name }, [key]), filter]),
  mark,
  marksTable: true,
  removes: false,
});

/** The mark from which a link of the person's own row leads, and the trail that gives it, if it needs one of its own. */
function start(tracing: Tracing, filter: SQL | undefined, index: number): { from: Mark; trails: Trail[] } {
  const from = person(tracing.rule, filter && index);
  return { from, trails: filter ? [ownRows(tracing, from, filter)] : [] };
}

const indexOf = ({ path = [] }: DatabaseStep): number => Number(path.at(-1));

/** The person's mark, which the key alone can give. */
export const personOf = ({ rule }: Tracing): Mark => person(rule);

/** The rule's `retained`, for when the person's row may be gone. */
export const retainedOf = (tracing: Tracing): Graph["retained"] =>
  retainsOf(tracing.rule).flatMap((retain) =>
    retainedWith(retain, retain.words, retaining(tracing, retain.join, retain.index).condition),
  );

/** Where the person's delete clears the link, the rows that stay can be counted afterwards only by their own keys. */
function retaining(tracing: Tracing, join: Join, index: number): { condition: SQL; trails: Trail[] } {
  const { table, pairs, filter, ownFilter, key } = join;
  const { from, trails } = start(tracing, ownFilter, index);
  const condition = all([tracing.marks.refersTo(from, table, pairs), filter]);
  if (!key?.onDelete.startsWith("set") || table.key.length === 0) return { condition, trails };
  const mark = { name: `retained by action ${index} in ${fullName(table)}`, table };
  return {
    condition: tracing.marks.includes(mark),
    trails: [...trails, { table, condition, from, mark, marksTable: true, removes: false }],
  };
}

/** A `without` takes out the person's value, which by then only the marks may know. */
export const assignmentsOf = (tracing: Tracing, step: DatabaseStep): Assignment[] =>
  removing(
    (step as SetStep).assignments,
    "_person",
    sql`(${tracing.marks.rowsOf(person(tracing.rule))}) as _person`,
  );

/** A copy of a row that a `set` writes gets the same values, and is otherwise kept as the row is. */
function overwriting(tracing: Tracing, step: DatabaseStep, join: Join): Trail[] {
  const { table, pairs, own } = join;
  const { from, trails } = start(tracing, join.ownFilter, indexOf(step));
  const assignments = assignmentsOf(tracing, step);
  const pending = isToAssign(table.name, assignments);
  const condition = all([tracing.marks.refersTo(from, table, pairs), join.unspared]);
  const trail: Trail = {
    table,
    condition,
    from,
    mark: { name: `written by action ${indexOf(step)} in ${fullName(table)}`, table },
    marksTable: true,
    removes: false,
    overwrite: { assignments, pending, link: columnsOn("theirs", pairs) },
    strays: {
      condition: all([condition, pending, isOrphan(own, table, pairs)]),
      pairs,
      action: assignments.some(({ removed }) => removed) ? undefined : { ...step.action, related: undefined },
    },
  };
  return [...trails, trail];
}

function deleting(tracing: Tracing, step: DatabaseStep, link: Link): Trail[] {
  const { child: table, pairs, key, causes } = link;
  const own = start(tracing, link.parentFilter, indexOf(step));
  const sources = [
    ...(causes.includes(0) ? [own.from] : []),
    ...(causes.some(Boolean) ? [gone(link.from)] : []),
  ];
  return sources.flatMap((source): Trail[] => {
    const from = needsOwnMarks(link) ? gone(link.parent) : source;
    const condition = all([tracing.marks.refersTo(from, table, pairs), link.filter]);
    // No foreign key is trusted: it may be NOT VALID, or have been switched off.
    const orphans = { condition: all([condition, isOrphan(link.parent, table, pairs)]), pairs };
    if (deletes(link)) {
      const strays = { ...orphans, action: deletionBelow(step, link) };
      const loop = from.name === gone(table).name ? { pairs, filter: link.filter } : undefined;
      const heirs = heirsBelow(step, link.number).map((heir): Trail => {
        const filter = link.filter && projected(link.filter, table, heir.name);
        const isReached = all([tracing.marks.refersTo(from, heir, pairs), filter]);
        return { table: heir, condition: isReached, from, mark: gone(heir), removes: false };
      });
      const trail = { table, condition, from, loop, mark: gone(table), removes: true, strays };
      return [...own.trails, ...heirs, trail];
    }
    // Another action has decided such a link from the person's own row.
    if (!key || (restricts(link) && source === own.from)) return [];
    return alongKey(tracing, from, table, key).map((trail) => ({ ...trail, strays: orphans }));
  });
}

/** The inheritance children that need marks of their own, among the rows that the link of this number leads to. */
function heirsBelow({ family }: DatabaseStep, number: number): Table[] {
  const links = (family?.links ?? []).filter((link) => link.causes.includes(number) && needsOwnMarks(link));
  return [...new Set(links.map(({ parent }) => parent))];
}

/** Without the person's row nothing tells whose a row is, so a table that may hold other people's rows is left out, and blocks. */
function deletionBelow({ action, family }: DatabaseStep, link: Link): Action {
  const links = below(family?.links ?? [], link);
  const isOwn = ({ child }: Link): boolean => !links.some((each) => each.owners && each.child === child);
  const taken = links.filter(
    (each) => each.effect === "with" || (deletes(each) && each.child === link.child),
  );
  const details = {
    with: taken.filter(isOwn).map(({ child }) => fullName(child)),
    withAll: undefined,
    gradually: undefined,
  };
  return { ...action, ...details, related: undefined };
}

/** What becomes of a copy whose parent can never come back: it takes the value that the key would give it, or else goes too. */
function alongKey({ rule, marks }: Tracing, from: Mark, table: Table, key: ForeignKey): Trail[] {
  const filter = key.declared?.where ? fragment(key.declared.where) : undefined;
  const found = { table, from, condition: all([marks.refersTo(from, table, pairsOf(key)), filter]) };
  if (!key.onDelete.startsWith("set"))
    return overlaps(table, rule.table) ? [] : [{ ...found, mark: dropped(table), removes: true }];
  const assignments = columnsNamed(table, key.resetColumns).map(
    (column): Assignment => ({
      column,
      value:
        key.onDelete === "set default" && column.default
          ? { kind: "sql", sql: column.default }
          : { kind: "null" },
    }),
  );
  return [{ ...found, removes: false, overwrite: { assignments, pending: ALWAYS, link: key.childColumns } }];
}

/** The trails, and those that lead on from copies which are dropped. They matter only where there are copies. */
export async function withDropped(tracing: Tracing, catalog: Catalog, trails: Trail[]): Promise<Trail[]> {
  const [found, visited] = [[...trails], new Set<Table>()];
  for (const { mark, table } of found) {
    if (!mark || mark.name !== dropped(table).name || visited.has(table)) continue;
    visited.add(table);
    for (const key of keysInto(tracing.rule.graph, table))
      found.push(...alongKey(tracing, mark, await catalog.table(key.child), key));
  }
  return found;
}
