import type { Command } from "commander";
import type { StatusReport } from "../../commands/health.ts";
import { EXIT, type ExitCode } from "../exit.ts";
import { examples } from "../flags.ts";
import type { Session } from "../session.ts";
import { statusView } from "../views/status.ts";

export function addStatus(program: Command, session: Session): void {
  program
    .command("status")
    .summary("say whether retention is healthy")
    .description(
      "Show each policy's last run, what is held, paused, failing, overdue or behind, and recent runs.",
    )
    .option("--exit-code", "for a monitor: exit 1 unless healthy, or 3 if only held")
    .addHelpText("after", examples("status", "status --function my-producer"))
    .action(async ({ exitCode }: { exitCode?: boolean }) => {
      const report = await session.ask("status", { policies: session.flags.policy });
      session.output.answer(report, statusView(report, session.hint));
      if (exitCode) session.exitCode = healthCode(report);
    });
}

function healthCode({ healthy, policies }: StatusReport): ExitCode {
  if (healthy) return EXIT.done;
  return policies.flatMap(({ concerns }) => concerns).every((concern) => concern === "held")
    ? EXIT.held
    : EXIT.failed;
}
