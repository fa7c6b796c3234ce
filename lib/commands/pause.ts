import type { PauseReport } from "../core/results.ts";
import type { Engine } from "../engine/engine.ts";
import { selectPolicies } from "../run/select.ts";
import { addEvent } from "../state/history.ts";
import { applyMigrations } from "../state/migrate.ts";
import { ALL_POLICIES, addPauses, liftPauses, pausedPolicies } from "../state/pauses.ts";

/** Stops the named policies, or all, at their next batch: queued jobs too. */
export async function pause(
  { database, file }: Engine,
  policies?: string[],
  reason?: string,
): Promise<PauseReport> {
  const named = selectPolicies(file, { policies });
  return database.transaction(async (tx) => {
    await applyMigrations(tx, "additive");
    await addPauses(tx, policies ? named : [{ name: ALL_POLICIES }], reason);
    for (const policy of policies ?? [ALL_POLICIES]) addEvent(tx, { kind: "pause", policy, detail: reason });
    return { paused: await pausedPolicies(tx) };
  });
}

/** Lets the named policies, or all, run again from their next run. */
export async function resume({ database, file }: Engine, policies?: string[]): Promise<PauseReport> {
  return database.transaction(async (tx) => {
    await applyMigrations(tx, "additive");
    // A pause outlives its policy, and `restore` makes one without reading the file.
    const paused = (await pausedPolicies(tx)).filter((name) => name !== ALL_POLICIES);
    selectPolicies(file, { policies: policies?.filter((name) => !paused.includes(name)) });
    const lifted = await liftPauses(tx, policies && [...policies, ALL_POLICIES]);
    for (const policy of lifted.length > 0 ? (policies ?? [ALL_POLICIES]) : [])
      addEvent(tx, { kind: "resume", policy });
    const ofAll = lifted.find(({ policy }) => policy === ALL_POLICIES);
    if (policies && ofAll) {
      const others = file.policies.filter(({ name }) => ![...policies, ...paused].includes(name));
      await addPauses(tx, others, ofAll.reason ?? undefined);
    }
    return { paused: await pausedPolicies(tx) };
  });
}
