import { asFailure, refused } from "../core/errors.ts";
import type { Limits } from "../core/limits.ts";
import type { PolicyReport, RunReport, RunRequest } from "../core/results.ts";
import type { Engine } from "../engine/engine.ts";
import type { Policy } from "../policy/types.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { isScoped } from "../rule/scope.ts";
import { acceptIfFirst } from "../state/databases.ts";
import { takeLock } from "../state/lock.ts";
import { applyMigrations, isMigrated, schemaExists } from "../state/migrate.ts";
import type { Run } from "../state/runs.ts";
import { openRun } from "../state/runs.ts";
import { advance } from "./advance.ts";
import { duePolicies } from "./due.ts";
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
  const selected = selectPolicies(engine.file, request);
  if (request.due && isScoped(request))
    throw refused("A run of the policies that are due is a full one, so it takes no group or tenant.");

  if (!(await isMigrated(database))) {
    const refusals = await refusalsOfFirstRun(engine, selected);
    if (refusals) return { runId: null, policies: refusals };
    await database.transaction((tx) => applyMigrations(tx, "additive"));
  }
  async function open(tx: Transaction): Promise<{ run?: Run; policies: Policy[] }> {
    // The lock keeps two cron lines that fire together from both finding a policy due.
    const [, policies] = request.due
      ? await Promise.all([takeLock(tx, "due"), duePolicies(tx, engine.file, selected, request)])
      : [0, selected];
    if (request.due && policies.length === 0) return { policies };
    const [run] = await Promise.all([
      openRun(
        tx,
        request,
        policies.map(({ name }) => name),
      ),
      acceptIfFirst(tx),
    ]);
    return { run, policies };
  }
  const { run, policies } = await database.transaction(open, { autocommit: !request.due });
  if (!run) return { runId: null, policies: [] };
  const names = policies.map(({ name }) => name);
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
