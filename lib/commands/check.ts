import { bindExemptions } from "../checks/exemptions.ts";
import { largeFamilies } from "../checks/families.ts";
import { missingHandlers } from "../checks/handlers.ts";
import { missingIndexes } from "../checks/indexes.ts";
import { unreadableLookups } from "../checks/lookups.ts";
import { lossWarnings } from "../checks/losses.ts";
import { missingPrivileges } from "../checks/privileges.ts";
import { forbiddenVacuums, startsOutsideWindow } from "../checks/production.ts";
import { renamedInArchive, typesBoundByAside, unrestorableRows } from "../checks/saved.ts";
import type { Placed } from "../checks/warning.ts";
import { place, summarised } from "../checks/warning.ts";
import type { Handlers } from "../core/handlers.ts";
import type { CheckReport, Selection } from "../core/results.ts";
import type { Engine } from "../engine/engine.ts";
import { undroppedPartitions } from "../jobs/partition/check.ts";
import { describeStranded, waitingResources } from "../jobs/resources/owners.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";
import { readCatalog } from "../postgres/catalog/catalog.ts";
import { type Transaction, withOptions } from "../postgres/client/database.ts";
import { bindPolicies } from "../rule/bind-all.ts";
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
    problems.push(...place(file, policy, await unreadableLookups(database, policy)));

  const distinct = summarised(problems);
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
): Promise<{ problems: Placed[]; runnable: Policy[] }> {
  const catalog = await readCatalog(tx);
  const problems: Placed[] = selected.some(({ enabled }) => enabled !== false)
    ? await missingStateAccess(tx)
    : [];
  const { rules, problems: misfits } = await bindPolicies(tx, catalog, file, selected);
  problems.push(...misfits, ...(await bindExemptions(catalog, file)).problems);

  for (const waiting of await waitingResources(tx, file))
    if (waiting.stranded)
      problems.push({
        ...file.locate(["policies"]),
        severity: "warning",
        message: describeStranded(waiting),
      });
  problems.push(...(await typesBoundByAside(tx)));
  const runnable: Policy[] = [];
  for (const rule of rules) {
    const { policy } = rule;
    const denied = await missingPrivileges(tx, file, rule);
    if (denied.length === 0) runnable.push(policy);
    if (handlers) denied.push(...missingHandlers(file, rule, handlers));
    // A policy that is switched off needs no privilege yet.
    const severity = policy.enabled === false ? "warning" : "error";
    problems.push(
      ...denied.map((problem): Placed => ({ ...problem, severity })),
      ...place(file, policy, [
        ...(await missingIndexes(tx, catalog, rule)),
        ...(await largeFamilies(tx, rule)),
        ...(await undroppedPartitions(tx, rule)),
        ...(await forbiddenVacuums(tx, rule)),
        ...(await unrestorableRows(tx, rule)),
        ...renamedInArchive(rule),
        ...(await lossWarnings(tx, rule)),
      ]),
    );
  }
  return { problems, runnable };
}
