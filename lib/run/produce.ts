import { asFailure } from "../core/errors.ts";
import type { Limits } from "../core/limits.ts";
import type { PolicyReport, RunReport, RunRequest } from "../core/results.ts";
import type { Engine } from "../engine/engine.ts";
import type { Policy } from "../policy/types.ts";
import { autocommit } from "../postgres/client/database.ts";
import { acceptIfFirst } from "../state/databases.ts";
import { applyMigrations, isMigrated, schemaExists } from "../state/migrate.ts";
import { openRun } from "../state/runs.ts";
import { advance } from "./advance.ts";
import { keepHouse } from "./housekeeping.ts";
import type { Queue, Runner } from "./message.ts";
import { failPolicy, prepare } from "./prepare.ts";
import { emptyResult, reportOfRun } from "./report.ts";
import { readRule } from "./rules.ts";
import { selectPolicies } from "./select.ts";
import { takeTurns } from "./turns.ts";

/** The producer: it guards and splits each policy, and sends its jobs. It changes no user data. */
export const toQueue = (engine: Engine, queue: Queue, given: Limits = {}): Runner => ({
  engine,
  limits: given,
  async start(run, policy, mode, limits = given) {
    if (mode)
      await prepare(engine, run, policy, mode, limits).catch((error: unknown) =>
        failPolicy(engine, run, policy, error),
      );
    await advance(engine, queue, run, policy.name, limits);
  },
});

export async function startRun(runner: Runner, request: RunRequest): Promise<RunReport> {
  const { engine, limits } = runner;
  const { database } = engine;
  const policies = selectPolicies(engine.file, request);
  if (!(await autocommit(database, isMigrated))) {
    const refusals = await refusalsOfFirstRun(engine, policies);
    if (refusals) return { runId: null, policies: refusals };
    await database.transaction((tx) => applyMigrations(tx, "additive"));
  }
  const names = policies.map(({ name }) => name);
  const [run] = await autocommit(database, (tx) =>
    Promise.all([openRun(tx, request, names), acceptIfFirst(tx)]),
  );
  const mode = request.approve ? "lifted" : "enforced";
  await takeTurns(
    runner,
    run,
    policies.map((policy) => ({ policy, mode })),
    request,
  );

  await keepHouse(engine, run, names, limits);
  return reportOfRun(database, run);
}

/** A first run in which nothing fits is likely aimed at the wrong database, so it leaves no schema there. */
async function refusalsOfFirstRun(engine: Engine, policies: Policy[]): Promise<PolicyReport[] | undefined> {
  if (await engine.database.transaction(schemaExists, { readOnly: true })) return undefined;
  const reports: PolicyReport[] = [];
  for (const policy of policies) {
    const error =
      policy.enabled === false ? undefined : await readRule(engine, policy, {}).then(() => null, asFailure);
    if (error === null || (error && error.kind !== "refused")) return undefined;
    const result = emptyResult(policy.name, error ? "refused" : "disabled", error && [error.message]);
    reports.push({
      ...result,
      finished: true,
      durationMs: 0,
      conflictsIgnored: 0,
      alsoDeleted: [],
      alsoUpdated: [],
      alsoInserted: [],
      resources: { deleted: 0, gone: 0, spared: 0 },
    });
  }
  return reports.some(({ status }) => status === "refused") ? reports : undefined;
}
