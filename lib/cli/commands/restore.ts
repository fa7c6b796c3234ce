import type { Command } from "commander";
import { EXIT } from "../exit.ts";
import { examples, runId } from "../flags.ts";
import type { Session } from "../session.ts";
import { restoreView } from "../views/restore.ts";

export function addRestore(program: Command, session: Session): void {
  program
    .command("restore")
    .summary("undo a run")
    .description(
      "Bring back what a run deleted or overwrote, for policies with undo, and pause them. " +
        "Newer rows and values are never overwritten, so it is safe to repeat. Exits 1 unless everything came back. Needs no policy file.",
    )
    .argument("<run>", "the run's id, from run or status", runId)
    .option("--key <key>", "only this row and its family (may be repeated)", (key, keys: string[] = []) => [
      ...keys,
      key,
    ])
    .addHelpText("after", examples("restore 6f1c2a9e-3b7d-4c55-9a10-8e2f4d6b7c01"))
    .action(async (run: string, { key }: { key?: string[] }) => {
      const report = await session.output.during("Restoring", ({ observe }) =>
        session.ask(
          "restore",
          { runId: run, policies: session.flags.policy, ...(key && { keys: key }) },
          { observe },
        ),
      );
      session.output.answer(report, restoreView(report, session.hint));
      session.exitCode = report.ok ? EXIT.done : EXIT.failed;
    });
}
