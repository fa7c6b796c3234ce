import type { Command } from "commander";
import { examples, runId } from "../flags.ts";
import { ignoreWindowOption, showRun, type WorkerFlags, workersOption } from "../running.ts";
import type { Session } from "../session.ts";

export function addApprove(program: Command, session: Session): void {
  program
    .command("approve")
    .summary("release a run that the guard holds")
    .description(
      "Release a run that the guard holds. This covers the size that was shown, not a much larger one.",
    )
    .argument("<run>", "the run's id, from run or status", runId)
    .addOption(workersOption())
    .addOption(ignoreWindowOption())
    .addHelpText("after", examples("approve 6f1c2a9e-3b7d-4c55-9a10-8e2f4d6b7c01"))
    .action((run: string, { workers, ignoreWindow }: WorkerFlags) =>
      showRun(session, "approve", { runId: run, policies: session.flags.policy, ignoreWindow }, workers),
    );
}
