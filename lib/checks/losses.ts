import type { PolicyFile } from "../policy/types.ts";
import { type Catalog, displayName } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { overlaps } from "../postgres/family/links.ts";
import { bindPolicy } from "../postgres/rule/bind.ts";
import { tableNamed } from "../postgres/rule/binder.ts";
import type { Rule } from "../postgres/rule/rule.ts";
import { deletedTables } from "../postgres/rule/rule.ts";
import { openRaces, overriddenKeeps } from "./protections.ts";
import { misreadEpochs, zonelessTimes } from "./times.ts";
import { deleteTriggers } from "./triggers.ts";
import type { Warning } from "./warning.ts";

/** The warnings that are about losing data. `plan` and `run` repeat them. */
export async function lossWarnings(tx: Transaction, file: PolicyFile, rule: Rule): Promise<Warning[]> {
  return [
    ...rule.warnings,
    ...openRaces(rule),
    ...overriddenKeeps(rule, await keepersWithinReach(tx, rule.catalog.within(tx), file, rule)),
    ...(await deleteTriggers(tx, rule)),
    ...(await misreadEpochs(tx, rule)),
    ...(await zonelessTimes(tx, rule)),
    ...rule.steps.flatMap(({ warnings = [] }, index) =>
      warnings.map((message) => ({ path: ["actions", index], message })),
    ),
    ...largeObjects(rule),
  ];
}

/** The other policies that keep rows of a table from which this one deletes. */
async function keepersWithinReach(
  tx: Transaction,
  catalog: Catalog,
  file: PolicyFile,
  rule: Rule,
): Promise<Rule[]> {
  const reached = deletedTables(rule);
  const keepers: Rule[] = [];
  for (const policy of reached.length > 0 ? file.policies : []) {
    const theirs =
      policy.name !== rule.policy.name && policy.keep.length > 0 && (await tableNamed(catalog, policy.table));
    if (!theirs || !reached.some((table) => overlaps(table, theirs))) continue;
    const bound = await bindPolicy(tx, catalog, file, policy);
    if (bound.rule) keepers.push(bound.rule);
  }
  return keepers;
}

function largeObjects(rule: Rule): Warning[] {
  return deletedTables(rule).flatMap((table) =>
    table.columns
      .filter(({ baseType }) => baseType === "oid")
      .map(({ name }) => ({
        path: ["actions", rule.steps.length - 1],
        message:
          `if column "${name}" of "${displayName(table)}" names a large object, deleting the row leaves that behind. ` +
          "Run vacuumlo afterwards, or use the trigger lo_manage. Undo covers neither.",
      })),
  );
}
