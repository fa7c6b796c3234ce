import type { Gate } from "./gate.ts";

export const cap: Gate = ({ rows, pace }) =>
  rows >= (pace.rowsPerRun ?? Infinity) ? { stop: "done" } : undefined;
