import { kindOf, resourceNamesOf } from "../../policy/action.ts";
import type { Action, PolicyFile } from "../../policy/types.ts";
import type { Binder } from "../binder.ts";
import { BindError, findTable, requireAttached } from "../binder.ts";
import type { OutsideStep, Rule } from "../rule.ts";
import { declarationsIn, readResourceColumns } from "./declared.ts";
import { holderOf } from "./keys-named.ts";
import type { Service } from "./service.ts";

/** The rule of a policy with `orphans`: every column in the file that names things in its store. */
export async function bindOrphans(binder: Omit<Binder, "table">): Promise<Rule | undefined> {
  const { file, policy, catalog, graph } = binder;
  if (!policy.orphans) return undefined;
  const { action, bucket } = policy.orphans;
  const [{ store } = { store: "" }] = resourceNamesOf(action);

  const declaring = declarationsIn(file).find(({ actions }) =>
    actions.flatMap(resourceNamesOf).some((each) => each.store === store),
  );
  if (!declaring) {
    throw new BindError(
      `no column in this file names ${bucket ? `objects in bucket "${bucket}"` : "collections"}, so every one would seem an orphan. ` +
        'Declare each column that does under "tables":',
      `TABLE: { resources: [{ ${action.kind}: ${bucket ? `{ bucket: ${bucket}, key: COLUMN }` : "COLUMN"} }] }`,
    );
  }

  const table = await findTable(catalog, declaring.table);
  const code = await kindOf(action).load?.();
  const { serviceOf } = code as {
    serviceOf(file: PolicyFile, action: Action): Service;
  };
  const step: OutsideStep = {
    role: "outside",
    action,
    store,
    columns: [],
    service: serviceOf(file, action),
    waits: false,
    needs: [],
  };
  const rule: Rule = {
    ...{ file, policy, catalog, table, graph },
    ...{ tables: [], reads: [], groupBy: [], keep: [], steps: [], resourceColumns: [], warnings: [] },
    guard: policy.guard ?? false,
    orphans: step,
    cutoffs: new Map(),
  };

  const { resourceColumns, unknown } = await readResourceColumns(
    { ...binder, table },
    { ...rule, steps: [step] },
  );
  const cause = unknown.get(store);
  if (cause) throw new BindError(`nothing can be called an orphan, because ${cause}`);
  const tables = [...new Set(resourceColumns.map(holderOf))];
  for (const each of tables) requireAttached(each);
  return { ...rule, resourceColumns, tables };
}
