import { InvalidArgumentError, Option } from "commander";
import type { Command } from "../aws/protocol.ts";
import type { Remote } from "../aws/remote.ts";
import type { Engine } from "../engine/ports.ts";
import type { RunReport } from "../engine/reports.ts";
import { DEFAULT_WORKERS } from "../engine/run-here.ts";
import { RetentionError } from "../policy/errors.ts";
import { exitCodeOf } from "./exit.ts";
import { single } from "./flags.ts";
import type { Progress } from "./progress.ts";
import type { Session } from "./session.ts";
import { hasFailed } from "./views/policy.ts";
import { policyRunView, runSummaryView } from "./views/run.ts";

const MAX_WORKERS = 64;

export interface WorkerFlags {
  workers?: number;
}

export const workersOption = (): Option =>
  new Option("--workers <n>", `batches at a time (default: ${DEFAULT_WORKERS})`).argParser(
    single(workerCount),
  );

function workerCount(text: string): number {
  if (/^\d+$/.test(text) && Number(text) >= 1 && Number(text) <= MAX_WORKERS) return Number(text);
  throw new InvalidArgumentError(`It must be a whole number from 1 to ${MAX_WORKERS}.`);
}

/** The same work, as a command for a deployed producer and as a call in this process. */
export interface Work extends WorkerFlags {
  there: Extract<Command, { command: "run" | "approve" }>;
  here(engine: Engine, options: { workers: number; signal: AbortSignal }): Promise<RunReport>;
}

/** Shows a run's progress until it ends or is interrupted, and then what it did. */
export async function showRun(session: Session, work: Work): Promise<void> {
  const { output, hint } = session;
  const remote = await session.remote();
  if (remote && work.workers !== undefined) {
    throw new RetentionError(
      "refused",
      "A deployment has its own concurrency, so --function takes no --workers.",
    );
  }
  const file = await session.policyFile();
  const report = await output.during("Counting", (progress) =>
    remote ? runThere(session, remote, work, progress) : runHere(session, work, progress),
  );

  for (const part of report.policies) {
    const policy = file.policies.find(({ name }) => name === part.name);
    (hasFailed(part) ? output.warn : output.tell)([...policyRunView(report.runId, part, policy, hint), ""]);
  }
  output.tell(runSummaryView(report));
  output.answer(report, []);
  session.exitCode = exitCodeOf(report.policies);
}

function runHere(session: Session, work: Work, progress: Progress): Promise<RunReport> {
  const { workers = DEFAULT_WORKERS } = work;
  const signal = session.catchInterrupt();
  signal.onabort = () =>
    progress.say("Stopping after the current batch. Press Ctrl-C again to quit at once.");
  return work.here(session.engine({ connections: workers, observe: progress.observe }), {
    workers,
    signal,
  });
}

async function runThere(
  session: Session,
  remote: Remote,
  work: Work,
  progress: Progress,
): Promise<RunReport> {
  const started = await remote.send(work.there);
  return await remote.follow(started, { signal: session.catchInterrupt(), onReport: progress.poll });
}
