import type { Gate } from "./gate.ts";

/** It slows a run and never stops it, since a replica may be delayed on purpose. */
export const replicaLag: Gate = ({ isAfterBatch, replicaLagMs, pace }) =>
  isAfterBatch && replicaLagMs > pace.replicaLagMs ? { waitMs: 1_000 } : undefined;
