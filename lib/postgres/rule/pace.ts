import type { Pace } from "../../policy/types.ts";
import { toMilliseconds } from "../../policy/values/duration.ts";
import { readCount, readDuration, readPause } from "../../policy/values/setting.ts";
import type { Database } from "../client/database.ts";
import { askOnce, queriesOf, settle } from "./lookups.ts";

export interface SettledPace {
  batchSize?: number;
  pauseMs: number;
  rowsPerRun?: number;
  replicaLagMs: number;
}

const DEFAULT_REPLICA_LAG_MS = 5_000;

export async function settlePace(database: Database, pace: Pace): Promise<SettledPace> {
  const { batchSize, pause, rowsPerRun, replicaLag } = pace;
  const answers = await askOnce(database, queriesOf([batchSize, pause, rowsPerRun, replicaLag]));
  return {
    batchSize: batchSize && settle("pace.batchSize", batchSize, readCount, answers),
    pauseMs: pause ? toMilliseconds(settle("pace.pause", pause, readPause, answers)) : 0,
    rowsPerRun: rowsPerRun && settle("pace.rowsPerRun", rowsPerRun, readCount, answers),
    replicaLagMs: replicaLag
      ? toMilliseconds(settle("pace.replicaLag", replicaLag, readDuration, answers))
      : DEFAULT_REPLICA_LAG_MS,
  };
}
