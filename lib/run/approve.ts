import { refused } from "../core/errors.ts";
import type { RunReport } from "../core/results.ts";
import type { Policy } from "../policy/types.ts";
import { DATABASE_BUDGET, heldBudgets } from "../state/budgets.ts";
import { acceptDatabase } from "../state/databases.ts";
import { reopenJobs, summariseJobs } from "../state/jobs.ts";
import { applyMigrations } from "../state/migrate.ts";
import { isPaused } from "../state/pauses.ts";
import { readRunPolicies, requireRun, updateRunPolicy, withDetails } from "../state/runs.ts";
import type { GuardMode } from "../state/types.ts";
import type { Runner } from "./message.ts";
import { requireSameScope } from "./prepare.ts";
import { report } from "./report.ts";
import { selectPolicies } from "./select.ts";
import { takeTurns } from "./turns.ts";
import { requireOpenWindow } from "./window.ts";

/** Releases a held run. It is counted again first, and stays held if it has grown well past what was shown. */
export async function approve(
  runner: Runner,
  runId: string,
  names?: string[],
  ignoresWindow = false,
): Promise<RunReport> {
  const { database, file } = runner.engine;
  let ignoreWindow = ignoresWindow;
  const selected = selectPolicies(file, { policies: names });
  const { run, held } = await database.transaction(async (tx) => {
    const run = await requireRun(tx, runId);
    await applyMigrations(tx, "additive");
    const held: { policy: Policy; mode?: GuardMode }[] = [];
    for (const policy of selected) {
      const id = { runId: run.id, policy: policy.name };
      const [part] = await readRunPolicies(tx, run.id, policy.name);
      const { counts } = await summariseJobs(tx, id);
      const wasCutShort = part?.details.guard === "approved" && (part.finishedAt === null || counts.stopped);
      const holds = await heldBudgets(tx, id);
      if (!part || (!wasCutShort && holds.length === 0)) continue;
      requireSameScope(run, part, file, policy);
      if (await isPaused(tx, policy.name)) {
        throw refused(`Policy "${policy.name}" is paused. Resume it, then approve again.`);
      }
      ignoreWindow ||= part.details.ignoresWindow === true;
      if (!ignoreWindow) requireOpenWindow(file, run, policy);
      if (part.details.until) await updateRunPolicy(tx, id, { details: withDetails({ until: null }) });
      const isUnknown = holds.some(({ group }) => group === DATABASE_BUDGET);
      if (isUnknown) await acceptDatabase(tx);
      if (wasCutShort) {
        await reopenJobs(tx, id);
        await updateRunPolicy(tx, id, { status: "running", finishedAt: null });
      }
      held.push({ policy, mode: wasCutShort && !isUnknown ? undefined : "approved" });
    }
    return { run, held };
  });
  if (held.length === 0) throw refused(`Nothing in run ${run.id} is held.`);

  await takeTurns(runner, run, held, { ignoreWindow });
  const { policies } = await report(database, run.id);
  return {
    runId: run.id,
    policies: policies.filter(({ name }) => held.some(({ policy }) => policy.name === name)),
  };
}
