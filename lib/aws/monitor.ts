import type { Concern } from "../commands/health.ts";
import { stats } from "../commands/stats.ts";
import { status } from "../commands/status.ts";
import type { Engine } from "../engine/engine.ts";
import type { Telemetry } from "./telemetry.ts";

const DAY_SECONDS = 86_400;

/** Publishes the state that the database records, whoever ran the cleanups and however long ago. */
export async function monitor(engine: Engine, telemetry: Telemetry): Promise<void> {
  const { total } = await stats(engine.database, { sinceSeconds: DAY_SECONDS });
  const { now, policies, openRequests, waitingForArchive = [], waitingResources = [] } = await status(engine);
  const stranded = [...openRequests, ...waitingForArchive, ...waitingResources].flatMap((each) =>
    each.stranded ? each.policy : [],
  );
  const ages = openRequests.map(({ since }) => (Date.parse(now) - Date.parse(since)) / 1000);
  const having = (...wanted: Concern[]): string[] =>
    policies.filter(({ concerns }) => concerns.some((one) => wanted.includes(one))).map(({ name }) => name);

  const held = having("held");
  const behind = having("behind", "stuck");
  const overdue = having("overdue");
  telemetry.logger.info("health", { ...total, held, behind, overdue });
  telemetry.publish({
    CleanupErrorRate: 100 * total.errorRate,
    PoliciesHeld: held.length,
    PoliciesBehind: behind.length,
    PoliciesOverdue: overdue.length,
    StrandedWork: stranded.length + having("unanswered").length,
    ...(engine.file.policies.some(({ onRequest }) => onRequest) && {
      OldestErasureRequest: Math.max(0, ...ages),
    }),
  });
  for (const { name, lastRun } of policies) {
    const waiting = lastRun?.holds.reduce((sum, { matched }) => sum + matched, 0);
    telemetry.publishFor(name, { Backlog: lastRun?.backlog ?? waiting ?? 0 });
  }
}
