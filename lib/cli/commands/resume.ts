import type { Command } from "commander";
import { examples } from "../flags.ts";
import type { Session } from "../session.ts";
import { pausedView } from "../views/paused.ts";

export function addResume(program: Command, session: Session): void {
  program
    .command("resume")
    .summary("lift a pause")
    .description("Lift the pause on the policies named by --policy, or on all. The next run carries on.")
    .addHelpText("after", examples("resume --policy sessions"))
    .action(async () => {
      const result = await session.ask("resume", { policies: session.flags.policy });
      session.output.answer(result, pausedView(result.paused, session.hint));
    });
}
