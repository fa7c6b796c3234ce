import { randomUUID } from "node:crypto";
import { asFailure } from "../core/errors.ts";
import { type Limits, mustStop } from "../core/limits.ts";
import type { Engine } from "../engine/engine.ts";
import { displayName, type Table } from "../postgres/catalog/catalog.ts";
import type { Transaction } from "../postgres/client/database.ts";
import { cancelVacuum, heapsOf, vacuum } from "../postgres/vacuum.ts";
import { changedTables } from "../rule/rule.ts";
import { isScoped } from "../rule/scope.ts";
import { takeLock } from "../state/lock.ts";
import { type Run, readRunPolicies, updateRunPolicy, withDetails } from "../state/runs.ts";
import type { RunPolicyId } from "../state/types.ts";
import { ruleOf } from "./rules.ts";
import { whileAllowed } from "./stopping.ts";

/**
 * Vacuums what a policy has changed, once it has ended. The rows are done by then and autovacuum will come, so a
 * failure here is a warning. A scoped run is on the application's time, and leaves it to the next full one.
 */
export async function vacuumAfter(engine: Engine, run: Run, name: string, limits: Limits): Promise<void> {
  const policy = engine.file.policies.find((each) => each.name === name);
  if (!policy?.vacuum || isScoped(run)) return;
  const id = { runId: run.id, policy: name };
  const rows = await engine.database.transaction((tx) => claim(tx, id));
  if (!rows) return;

  const [tables, warnings]: [string[], string[]] = [[], []];
  try {
    for (const table of changedTables(await ruleOf(engine, run, policy))) {
      const obstacle = await vacuumTable(engine, name, table, limits);
      if (obstacle) warnings.push(`"${displayName(table)}" is left to autovacuum: ${obstacle}.`);
      else tables.push(displayName(table));
    }
  } catch (error) {
    warnings.push(`The vacuum failed: ${asFailure(error).message}`);
  }
  await engine.database.transaction((tx) =>
    updateRunPolicy(tx, id, { details: withDetails({ vacuum: { rows, tables, warnings } }) }),
  );
  engine.observe({ type: "vacuum", ...id, tables, warnings });
}

/** The rows done, if the policy has ended and nobody has vacuumed for them yet. */
async function claim(tx: Transaction, id: RunPolicyId): Promise<number> {
  await takeLock(tx, id.runId, id.policy);
  const [part] = await readRunPolicies(tx, id.runId, id.policy);
  if (!part?.finishedAt || part.rows === (part.details.vacuum?.rows ?? 0)) return 0;
  await updateRunPolicy(tx, id, {
    details: withDetails({ vacuum: { rows: part.rows, tables: [], warnings: [] } }),
  });
  return part.rows;
}

const HALTS = { stopped: "the run was out of time, or was stopped", paused: "the policy was paused" };

/** Returns what kept it from some or all of the table. */
async function vacuumTable(
  engine: Engine,
  policy: string,
  table: Table,
  limits: Limits,
): Promise<string | undefined> {
  if (mustStop(limits)) return HALTS.stopped;
  const label = randomUUID();
  const result = await whileAllowed(engine, policy, limits, async (database) => {
    let obstacle: string | undefined;
    for (const heap of await database.transaction((tx) => heapsOf(tx, table))) {
      try {
        if (heap.mayVacuum) await vacuum(database, heap, label);
        else obstacle = "this role may not vacuum it";
      } catch (error) {
        if (asFailure(error).code !== "55P03") throw error;
        obstacle = "it is being vacuumed or altered already";
      }
    }
    return { obstacle };
  });
  if (typeof result !== "string") return result.obstacle;
  await engine.database.transaction((tx) => cancelVacuum(tx, label));
  return HALTS[result];
}
