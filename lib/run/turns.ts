import { isClosed, type Limits, mustStop } from "../core/limits.ts";
import type { RunTiming } from "../core/results.ts";
import type { Engine } from "../engine/engine.ts";
import type { Policy } from "../policy/types.ts";
import { reopenJobs, summariseJobs } from "../state/jobs.ts";
import { hasBegun, type Run, readRunPolicies, updateRunPolicy, withDetails } from "../state/runs.ts";
import type { GuardMode, RunDetails } from "../state/types.ts";
import type { Runner } from "./message.ts";
import { vacuumAfter } from "./vacuum.ts";
import { withClosing } from "./window.ts";
import { noteClosing } from "./worker/waiting.ts";

export interface Start {
  policy: Policy;
  mode?: GuardMode;
}

type TimedStart = Start & { limits: Limits };

/** Starts a run's policies, each within the time that it has. */
export async function takeTurns(runner: Runner, run: Run, starts: Start[], timing: RunTiming): Promise<void> {
  const { engine, limits: given } = runner;
  const until = timing.forSeconds && Date.now() + 1000 * timing.forSeconds;
  const limits = until ? { ...given, deadline: Math.min(until, given.deadline ?? Infinity) } : given;
  // Consumers know a run only from its record.
  const terms: RunDetails = { ignoresWindow: timing.ignoreWindow, until: given.isLocal ? undefined : until };
  if (terms.ignoresWindow || terms.until) {
    await engine.database.transaction(async (tx) => {
      for (const { policy } of starts)
        await updateRunPolicy(tx, { runId: run.id, policy: policy.name }, { details: withDetails(terms) });
    });
  }

  const turns = starts.map((start): TimedStart => {
    const its = withClosing(limits, engine.file, run, start.policy.name, terms);
    // Counting is a load too.
    return { ...start, limits: its, mode: isClosed(its) ? undefined : start.mode };
  });
  const isShared = timing.shareTime || until || turns.some((turn) => turn.limits.closesAt);
  if (given.isLocal && isShared) await shareTime(runner, run, turns);
  else for (const turn of turns) await runner.start(run, turn.policy, turn.mode, turn.limits);

  for (const turn of turns) {
    await noteClosing(engine, { runId: run.id, policy: turn.policy.name }, turn.limits);
    if (given.isLocal) await vacuumAfter(engine, run, turn.policy.name, turn.limits);
  }
}

/**
 * Each policy in turn gets an equal share of the time that is left, and those that needed more go round again.
 * The last of a round gets all the rest, so every round is shorter than the one before.
 */
async function shareTime({ engine, start }: Runner, run: Run, turns: TimedStart[]): Promise<void> {
  for (let [round, isFirst] = [turns, true]; round.length > 0; isFirst = false) {
    const outOfTime: TimedStart[] = [];
    for (const [index, turn] of round.entries()) {
      const { policy, limits } = turn;
      const next = isFirst ? turn : !mustStop(limits) && (await reopen(engine, run, turn));
      if (!next) continue;
      const now = Date.now();
      const deadline = now + ((limits.deadline ?? Infinity) - now) / (round.length - index);
      await start(run, policy, next.mode, { ...limits, deadline });
      if (mustStop({ deadline }) && !mustStop(limits)) outOfTime.push(turn);
    }
    round = outOfTime;
  }
}

/** Takes up a policy where its last turn ended, unless it finished just in time. */
function reopen({ database }: Engine, run: Run, { policy, mode }: Start): Promise<Start | undefined> {
  const id = { runId: run.id, policy: policy.name };
  return database.transaction(async (tx) => {
    const [part] = await readRunPolicies(tx, run.id, policy.name);
    if (part?.status !== "behind" && !(await summariseJobs(tx, id)).counts.stopped) return undefined;
    await reopenJobs(tx, id);
    await updateRunPolicy(tx, id, { status: "running", finishedAt: null });
    return { policy, mode: part && !hasBegun(part) ? mode : undefined };
  });
}
