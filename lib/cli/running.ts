import { InvalidArgumentError, Option } from "commander";
import type { RequestOf } from "../commands/index.ts";
import { refused } from "../core/errors.ts";
import type { RunEvent } from "../core/results.ts";
import { hasFailed, type RunReport } from "../core/results.ts";
import type { PolicyFile } from "../policy/types.ts";
import { closedWindow } from "../run/window.ts";
import { DEFAULT_WORKERS } from "../run/worker/in-process.ts";
import { exitCodeOf } from "./exit.ts";
import { single } from "./flags.ts";
import { policyFlags } from "./hints.ts";
import type { Progress } from "./progress.ts";
import type { Session } from "./session.ts";
import { nextStep } from "./views/layout.ts";
import { policyRunView, runSummaryView } from "./views/run.ts";

const MAX_WORKERS = 64;

export interface WorkerFlags {
  workers?: number;
  ignoreWindow?: boolean;
}

export const ignoreWindowOption = (): Option =>
  new Option("--ignore-window", "work outside the schedule's window too");

export const workersOption = (): Option =>
  new Option("--workers <n>", `batches at a time (default: ${DEFAULT_WORKERS})`).argParser(
    single(workerCount),
  );

function workerCount(text: string): number {
  if (/^\d+$/.test(text) && Number(text) >= 1 && Number(text) <= MAX_WORKERS) return Number(text);
  throw new InvalidArgumentError(`It must be a whole number from 1 to ${MAX_WORKERS}.`);
}

/** Shows a run's progress until it ends or is interrupted, and then what it did. */
export async function showRun<Name extends "run" | "approve">(
  session: Session,
  name: Name,
  request: RequestOf<Name>,
  workers?: number,
): Promise<void> {
  const { output, hint } = session;
  const remote = await session.remote();
  if (remote && workers !== undefined) {
    throw refused("A deployment has its own concurrency, so --function takes no --workers.");
  }
  const file = await session.policyFile();
  const report: RunReport = await output.during("Counting", async (progress) => {
    const tellWait = waitTeller(progress, file);
    if (remote)
      return remote.follow(await session.ask(name, request), {
        signal: session.catchInterrupt(),
        onReport(report) {
          for (const { name: policy, waiting } of report.policies) tellWait(policy, waiting);
          progress.poll(report);
        },
      });
    const signal = session.catchInterrupt();
    signal.onabort = () =>
      progress.say("Stopping after the current batch. Press Ctrl-C again to quit at once.");
    const observe = (event: RunEvent): void =>
      event.type === "waiting" ? tellWait(event.policy, event.reason) : progress.observe(event);
    return session.ask(name, request, { workers, signal, observe });
  });

  for (const part of report.policies) {
    const policy = file.policies.find(({ name }) => name === part.name);
    (hasFailed(part) ? output.warn : output.tell)([...policyRunView(report.runId, part, policy, hint), ""]);
  }
  output.tell(runSummaryView(report));
  if (report.policies.some(({ name: policy, waiting }) => isWindow(file, policy, waiting)))
    output.tell([
      "",
      ...nextStep(
        "To work outside the window:",
        hint("run", "--ignore-window", ...policyFlags(session.flags.policy)),
      ),
    ]);
  output.answer(report, []);
  session.exitCode = exitCodeOf(report.policies);
}

/** Every report of a deployed run repeats a wait, and it is told once. A closed window ends the run, and is told at its end. */
function waitTeller(
  { say }: Progress,
  file: PolicyFile,
): (policy: string, reason: string | undefined) => void {
  const told = new Map<string, string | undefined>();
  return (policy, reason) => {
    if (reason && told.get(policy) !== reason && !isWindow(file, policy, reason))
      say(`${policy} is waiting, because ${reason}`);
    told.set(policy, reason);
  };
}

const isWindow = (file: PolicyFile, policy: string, reason?: string): boolean =>
  reason !== undefined &&
  reason ===
    closedWindow(
      file,
      file.policies.find(({ name }) => name === policy),
    );
