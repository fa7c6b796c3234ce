import type { Command } from "commander";
import { examples, nonEmpty, single } from "../flags.ts";
import type { Session } from "../session.ts";
import { pausedView } from "../views/paused.ts";

export function addPause(program: Command, session: Session): void {
  program
    .command("pause")
    .summary("stop one policy or all, without a deployment")
    .description(
      "Stop the policies named by --policy, or all, until resume. Running and queued jobs stop too.",
    )
    .option("--reason <text>", "why, for status to show", single(nonEmpty))
    .addHelpText("after", examples("pause", 'pause --policy sessions --reason "legal hold"'))
    .action(async ({ reason }: { reason?: string }) => {
      const result = await session.ask("pause", { policies: session.flags.policy, reason });
      session.output.answer(result, pausedView(result.paused, session.hint));
    });
}
