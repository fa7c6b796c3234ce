import { sql } from "drizzle-orm";
import { resourceNamesOf } from "../../actions/index.ts";
import type { Warning } from "../../checks/warning.ts";
import type { Policy } from "../../policy/types.ts";
import type { Table } from "../catalog/catalog.ts";
import { rowSetOf } from "../rows.ts";
import { BindError, type Binder, findTable, probe } from "../rule/binder.ts";
import { isOutsideStep, type Rule, wholeRule } from "../rule/rule.ts";
import { bindResourceColumns, type ResourceColumn } from "./columns.ts";
import { survivorsQuery } from "./survivors.ts";

/** Every column in the file that names things in a store from which the rule deletes. Each is known to compile. */
export async function readResourceColumns(
  binder: Binder,
  rule: Rule,
): Promise<Pick<Rule, "resourceColumns" | "warnings">> {
  const steps = rule.steps.filter(isOutsideStep);
  const isWanted = (store: string): boolean => steps.some((step) => step.store === store);
  const sources: ResourceColumn[] = [];
  const warnings: Warning[] = [];

  async function add(by: Binder, source: ResourceColumn): Promise<void> {
    if (!isWanted(source.store)) return;
    await probe(by, sql`${survivorsQuery(wholeRule(rule), source, rowSetOf([]), [])} limit 0`);
    sources.push(source);
  }
  for (const source of steps.flatMap((step) => step.columns)) {
    await binder.part(["actions"], () => add(binder, source));
  }

  for (const other of binder.file.policies.filter(({ name }) => name !== rule.policy.name)) {
    for (const action of other.actions) {
      if (!resourceNamesOf(action).some(({ store }) => isWanted(store))) continue;
      try {
        const theirs = await binderFor(binder, other);
        for (const source of await bindResourceColumns(theirs, action)) {
          // The rule's own view of a column wins, or the rows whose resources it deletes would count as survivors.
          const twins = steps.flatMap((step) => step.columns).filter((own) => isSameColumn(own, source));
          if (twins.length > 0 && (!source.join || twins.some((own) => isSameJoin(own, source)))) continue;
          await add(theirs, { ...source, other: { needsOwner: twins.length > 0 } });
          if (
            source.folders &&
            steps.some(({ store, columns }) => store === source.store && !columns[0]?.folders)
          ) {
            const message = `an object stays while it lies in the folder of a row of policy "${other.name}", though the row that names it goes.`;
            warnings.push({ path: ["actions"], message });
          }
        }
      } catch (error) {
        if (!(error instanceof BindError)) throw error;
        const message = `what the rows of policy "${other.name}" name cannot be read, so it is not spared: ${error.message}`;
        warnings.push({ path: ["actions"], message });
      }
    }
  }
  return { resourceColumns: sources, warnings };
}

async function binderFor(binder: Binder, policy: Policy): Promise<Binder> {
  return {
    ...binder,
    table: await findTable(binder.catalog, policy.table),
    denied(object) {
      throw new BindError(`this role may not read ${object}.`);
    },
  };
}

const holderOf = ({ join, table }: ResourceColumn): Table => join?.table ?? table;

const isSameColumn = (a: ResourceColumn, b: ResourceColumn): boolean =>
  a.store === b.store && holderOf(a) === holderOf(b) && a.written === b.written && a.folders === b.folders;

const isSameJoin = (a: ResourceColumn, b: ResourceColumn): boolean =>
  a.table === b.table && JSON.stringify(a.join?.pairs) === JSON.stringify(b.join?.pairs);
