import type { Handlers } from "../actions/call/handlers.ts";
import { largeFamilies } from "../checks/families.ts";
import { missingHandlers } from "../checks/handlers.ts";
import { missingIndexes } from "../checks/indexes.ts";
import { unreadableLookups } from "../checks/lookups.ts";
import { lossWarnings } from "../checks/losses.ts";
import { missingPrivileges } from "../checks/privileges.ts";
import { forbiddenVacuums, startsOutsideWindow } from "../checks/production.ts";
import { located } from "../checks/warning.ts";
import type { Problem } from "../core/errors.ts";
import { groupBy } from "../core/lists.ts";
import type { CheckReport, Selection } from "../core/results.ts";
import { undroppedPartitions } from "../partitions/check.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";
import { readCatalog } from "../postgres/catalog/catalog.ts";
import { type Transaction, withOptions } from "../postgres/client/database.ts";
import { bindPolicy } from "../postgres/rule/bind.ts";
import type { Rule } from "../postgres/rule/rule.ts";
import type { Engine } from "../run/engine.ts";
import { selectPolicies } from "../run/select.ts";
import { missingStateAccess } from "../state/access.ts";

/** Validates the file against the database, and writes nothing. */
export async function check(engine: Engine, selection: Selection = {}): Promise<CheckReport> {
  const { file } = engine;
  const policies = selectPolicies(file, { policies: selection.policies });
  const database = withOptions(engine.database, { readOnly: true });
  const { problems, runnable } = await database.transaction((tx) =>
    inspect(tx, file, policies, engine.memory.clients.handlers),
  );
  problems.push(...startsOutsideWindow(file));
  for (const policy of runnable)
    problems.push(...located(file, policy, await unreadableLookups(database, policy)));

  // One index can serve several needs, and a mistake in `tables` is met by every policy. Each is told once.
  const sameness = ({ severity, remedy, ...rest }: Problem): string =>
    (severity === "warning" && remedy) || JSON.stringify(rest);
  const distinct = [...groupBy(problems, sameness).values()].flatMap((same) => same.slice(0, 1));
  return {
    ok: distinct.every(({ severity }) => severity !== "error"),
    policies: policies.map(({ name }) => name),
    problems: distinct.sort((a, b) => (a.line ?? 0) - (b.line ?? 0)),
  };
}

async function inspect(
  tx: Transaction,
  file: PolicyFile,
  selected: Policy[],
  handlers?: Handlers,
): Promise<{ problems: Problem[]; runnable: Policy[] }> {
  const catalog = await readCatalog(tx);
  const problems = selected.some(({ enabled }) => enabled !== false) ? await missingStateAccess(tx) : [];
  const rules: Rule[] = [];
  for (const policy of selected) {
    const bound = await bindPolicy(tx, catalog, file, policy);
    if (bound.rule) rules.push(bound.rule);
    problems.push(...bound.problems);
  }

  const runnable: Policy[] = [];
  for (const rule of rules) {
    const { policy } = rule;
    const denied = await missingPrivileges(tx, file, rule);
    if (denied.length === 0) runnable.push(policy);
    if (handlers) denied.push(...missingHandlers(file, rule, handlers));
    // A policy that is switched off needs no privilege yet.
    const severity = policy.enabled === false ? "warning" : "error";
    problems.push(
      ...denied.map((problem): Problem => ({ ...problem, severity })),
      ...located(file, policy, [
        ...(await missingIndexes(tx, catalog, rule)),
        ...(await largeFamilies(tx, rule)),
        ...(await undroppedPartitions(tx, rule)),
        ...(await forbiddenVacuums(tx, rule)),
        ...(await lossWarnings(tx, file, rule)),
      ]),
    );
  }
  return { problems, runnable };
}
