import { expect, test } from "@jest/globals";
import { createDatabase } from "../support/database.ts";
import { range } from "../support/engine.ts";
import { mend } from "./file.ts";
import { difference } from "./observe.ts";
import { faultsOf } from "./oracle.ts";
import { playRun } from "./play.ts";
import { restoreRuns } from "./restore.ts";
import { describeWorld, FIRST_SEED, SEEDS, SHORT_RUN, worldOf } from "./world.ts";

const outcomes = [];

/** Runs the file, and then again with whatever lines the run asked for, until it asks for no more. */
async function runUntilSettled(db, world, policies?: string[]) {
  const played = await playRun(db, world, policies);
  const reports = played.result.policies;
  const faults = faultsOf(world.file, played);
  if (faults.length > 0) {
    const told = reports.map(({ name, status, errors }) => `${name} is ${status}. ${errors.join(" ")}`);
    throw new Error(
      [...faults, "", ...told, "", describeWorld({ ...played.world, migration: world.migration })].join("\n"),
    );
  }
  const { file, again } = mend(world.file, played.world.schema, reports);
  const later = again.length > 0 ? await runUntilSettled(db, { ...played.world, file }, again) : [];
  return [played, ...later];
}

test.each(range(FIRST_SEED, FIRST_SEED + SEEDS - 1))("seed %i", async (seed) => {
  const world = worldOf(seed);
  const db = await createDatabase(world.sql);
  const runs = await runUntilSettled(db, world);
  const lastStatus = new Map(
    runs.flatMap(({ result }) => result.policies.map(({ name, status }) => [name, status])),
  );
  const changes = runs.flatMap(({ steps }) => steps.map(({ before, after }) => difference(before, after)));
  const { restored, faults } = await restoreRuns(db, runs, seed % 2 === 1);
  if (faults.length > 0) throw new Error([...faults, "", describeWorld(world)].join("\n"));

  outcomes.push({
    restored,
    isUnrefused: ![...lastStatus.values()].includes("refused"),
    deletedFrom: new Set(changes.flatMap(({ gone }) => gone.map(({ table }) => table))).size,
    workedAfterMigration: runs.some(({ steps }) =>
      steps.some(
        ({ before, after }, index) => steps[index - 1]?.isCutShort && difference(before, after).size > 0,
      ),
    ),
  });
});

// A product that refused everything would satisfy the oracle. A few seeds, as when one is repeated, make no fair sample.
if (SEEDS >= SHORT_RUN) {
  test("most seeds get past refusals and do work", () => {
    const shareThat = (holds) => outcomes.filter(holds).length / SEEDS;

    expect(shareThat(({ isUnrefused, deletedFrom }) => isUnrefused && deletedFrom > 0)).toBeGreaterThan(0.7);
    expect(shareThat(({ restored }) => restored > 0)).toBeGreaterThan(0.15);
    expect(shareThat(({ deletedFrom }) => deletedFrom > 1)).toBeGreaterThan(0.6);
    expect(shareThat(({ workedAfterMigration }) => workedAfterMigration)).toBeGreaterThan(0.2);
  });
}
