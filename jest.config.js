import { availableParallelism } from "node:os";

export default {
  roots: ["<rootDir>/test"],
  testMatch: ["**/*.test.ts"],
  extensionsToTreatAsEsm: [".ts"],
  transform: { "\\.ts$": ["@swc/jest", { jsc: { target: "es2023" } }] },
  globalSetup: "<rootDir>/test/support/global-setup.js",
  globalTeardown: "<rootDir>/test/support/global-teardown.js",
  // Jest's own default leaves a core idle. More than four would use up the shared cluster's connections.
  maxWorkers: Math.min(availableParallelism(), 4),
  testTimeout: 60_000,
  // On a loaded machine a worker needs more than the default half second to exit.
  workerGracefulExitTimeout: 5_000,
};
