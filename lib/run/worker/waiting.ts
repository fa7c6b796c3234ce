import { isClosed, type Limits } from "../../core/limits.ts";
import { oneLine } from "../../core/words.ts";
import type { Engine } from "../../engine/engine.ts";
import { takeLock } from "../../state/lock.ts";
import { type RunPolicy, readRunPolicies, updateRunPolicy, withDetails } from "../../state/runs.ts";
import type { JobStatus, RunDetails, RunPolicyId } from "../../state/types.ts";
import { closedWindow } from "../window.ts";

const DELAY_SECONDS = { least: 1, most: 30 };
/** Otherwise a condition that stays true would gather the jobs of every night's run in the queue. */
const LONGEST_WAIT_MS = 86_400_000;

/** In how many seconds a job that was stopped comes back. Undefined where it is left for the next run. */
export async function nextTry(
  engine: Engine,
  id: RunPolicyId,
  stop: JobStatus | undefined,
  limits: Limits,
): Promise<number | undefined> {
  if (stop === "stopped" && isClosed(limits)) {
    await noteClosing(engine, id, limits);
    return undefined;
  }
  if (stop !== "waiting") return 0;
  const query = engine.file.policies.find(({ name }) => name === id.policy)?.pace.waitWhile?.query ?? "";
  const waitedMs = await noteWaiting(engine, id, `pace.waitWhile is true: ${oneLine(query)}`);
  if (waitedMs > LONGEST_WAIT_MS) return undefined;
  return Math.min(Math.max(Math.round(waitedMs / 4000), DELAY_SECONDS.least), DELAY_SECONDS.most);
}

export async function noteClosing(engine: Engine, id: RunPolicyId, limits: Limits): Promise<void> {
  const reason =
    isClosed(limits) &&
    closedWindow(
      engine.file,
      engine.file.policies.find(({ name }) => name === id.policy),
    );
  if (reason) await noteWaiting(engine, id, reason);
}

/** A wait is over once another row is done, so no batch has to clear it. */
export const waitOf = ({ details: { waiting }, rows }: RunPolicy): RunDetails["waiting"] =>
  waiting?.rows === rows ? waiting : undefined;

/** Records why a policy does not get on, and tells of it once. Returns how long that has been so. */
async function noteWaiting({ database, observe }: Engine, id: RunPolicyId, reason: string): Promise<number> {
  const { since, isNew } = await database.transaction(async (tx) => {
    await takeLock(tx, id.runId, id.policy);
    const [part] = await readRunPolicies(tx, id.runId, id.policy);
    const known = part && waitOf(part);
    if (known?.reason === reason) return { since: known.since, isNew: false };
    const waiting = { reason, since: Date.now(), rows: part?.rows ?? 0 };
    const isUnfinished = part?.status === "running" || part?.status === "behind";
    if (isUnfinished) await updateRunPolicy(tx, id, { details: withDetails({ waiting }) });
    return { since: waiting.since, isNew: isUnfinished };
  });
  if (isNew) observe({ type: "waiting", ...id, reason });
  return Date.now() - since;
}
