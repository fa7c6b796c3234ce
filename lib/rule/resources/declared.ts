import { sql } from "drizzle-orm";
import { isErasure, resourceNamesOf } from "../../policy/action.ts";
import type { Action, PolicyFile, Warning } from "../../policy/types.ts";
import { rowSetOf } from "../../postgres/rows.ts";
import { BindError, type Binder, findTable, probe } from "../binder.ts";
import { keysFrom } from "../family/graph.ts";
import type { Step } from "../rule.ts";
import { deletedTables, isOutsideStep, type OutsideStep, type Rule, wholeRule } from "../rule.ts";
import { bindResourceColumns, type ResourceColumn } from "./columns.ts";
import { holderOf } from "./keys-named.ts";
import { survivorsQuery } from "./survivors.ts";

/** Every column in the file that names things in a store from which the rule deletes. Each is known to compile. */
export async function readResourceColumns(
  binder: Binder,
  rule: Rule,
): Promise<Pick<Rule, "resourceColumns" | "warnings" | "steps"> & { unknown: Map<string, string> }> {
  const steps = rule.steps.filter(isOutsideStep);
  const isWanted = (store: string): boolean => steps.some((step) => step.store === store);
  const declarations = declarationsIn(binder.file);
  const everyName = declarations.flatMap(({ actions }) => actions).flatMap(resourceNamesOf);
  const sources: ResourceColumn[] = [];
  const warnings: Warning[] = [];
  /** By store: why it is not known what the rows of some table name there. */
  const unknown = new Map<string, string>();

  async function add(by: Binder, source: ResourceColumn): Promise<void> {
    if (
      !isWanted(source.store) ||
      sources.some(
        (known) =>
          source.other &&
          known.other &&
          known.writtenContainer === source.writtenContainer &&
          isSameColumn(known, source) &&
          isSameJoin(known, source),
      )
    )
      return;
    // A spelling that any action accepts for a store spares in all its columns, since two may declare the same one.
    const alike = everyName.filter(({ store }) => store === source.store);
    const widened = {
      ...source,
      scheme: alike.find(({ scheme }) => scheme)?.scheme,
      urls: [...new Set(alike.flatMap(({ urls = [] }) => urls))],
    };
    await probe(by, sql`${survivorsQuery(wholeRule(rule), widened, rowSetOf([]), [])} limit 0`);
    sources.push(widened);
  }
  const listed = steps.filter(({ below }) => !below).flatMap((step) => step.columns);
  for (const source of listed) {
    await binder.part(["actions"], () => add(binder, source));
  }

  for (const source of steps.flatMap(({ below, columns }) => (below ? columns : []))) {
    if (source.isRecord) await binder.part(["actions"], () => add(binder, source));
  }

  for (const { who, table, actions } of declarations.filter(({ policy }) => policy !== rule.policy.name)) {
    for (const action of actions.filter((each) =>
      resourceNamesOf(each).some(({ store }) => isWanted(store)),
    )) {
      try {
        const theirs = await binderFor(binder, table);
        for (const source of await bindResourceColumns(theirs, action)) {
          // The rule's own view of a column wins, or the rows whose resources it deletes would count as survivors.
          const twins = listed.filter((own) => isSameColumn(own, source));
          if (twins.length > 0 && (!source.join || twins.some((own) => isSameJoin(own, source)))) continue;
          const isKeyed = ({ store, columns }: OutsideStep): boolean =>
            store === source.store && !columns[0]?.folders;
          // A person's own object goes, though it lies in the folder of their organisation.
          const isAbove = keysFrom(rule.graph, rule.table).some(
            ({ parent }) => parent === holderOf(source).oid && parent !== rule.table.oid,
          );
          if (
            isErasure(rule.policy) &&
            source.folders &&
            isAbove &&
            steps.every((step) => step.store !== source.store || isKeyed(step))
          )
            continue;
          await add(theirs, { ...source, other: { needsOwner: twins.length > 0 } });
          if (source.folders && steps.some(isKeyed) && !deletedTables(rule).includes(holderOf(source))) {
            const message = `an object stays while it lies in the folder of a row of ${who}, though the row that names it goes.`;
            warnings.push({ path: ["actions"], message });
          }
        }
      } catch (error) {
        if (!(error instanceof BindError)) throw error;
        const cause = `the rows of ${who} may name the same things, and cannot be read: ${error.message}`;
        for (const { store } of resourceNamesOf(action)) unknown.set(store, cause);
        warnings.push({
          path: ["actions"],
          message: `every row that names a resource will fail, because ${cause}`,
        });
      }
    }
  }
  const failing = (step: Step): Step =>
    isOutsideStep(step) && unknown.has(step.store)
      ? { ...step, service: { ...step.service, objection: () => unknown.get(step.store) } }
      : step;
  return { resourceColumns: sources, warnings, unknown, steps: rule.steps.map(failing) };
}

async function binderFor(binder: Binder, table: string): Promise<Binder> {
  return {
    ...binder,
    table: await findTable(binder.catalog, table),
    denied(object) {
      throw new BindError(`this role may not read ${object}.`);
    },
  };
}

const isSameColumn = (a: ResourceColumn, b: ResourceColumn): boolean =>
  a.store === b.store && holderOf(a) === holderOf(b) && a.written === b.written && a.folders === b.folders;

const isSameJoin = (a: ResourceColumn, b: ResourceColumn): boolean =>
  a.table === b.table && JSON.stringify(a.join?.pairs) === JSON.stringify(b.join?.pairs);

/** Every list of actions in the file, with the table that it is for. */
export const declarationsIn = ({
  tables,
  policies,
}: PolicyFile): { who: string; table: string; actions: Action[]; policy?: string }[] => [
  ...tables.map(({ name, resources }) => ({ who: `"${name}"`, table: name, actions: resources })),
  ...policies.map(({ name, table, actions }) => ({ who: `policy "${name}"`, table, actions, policy: name })),
];
