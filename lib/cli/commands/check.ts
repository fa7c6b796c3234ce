import type { Command } from "commander";
import { EXIT } from "../exit.ts";
import { examples } from "../flags.ts";
import type { Session } from "../session.ts";
import { checkView, problemView } from "../views/problems.ts";

export function addCheck(program: Command, session: Session): void {
  program
    .command("check")
    .summary("validate the policy file against the database")
    .description(
      "Validate the policy file against the database, and list every problem with its remedy. Writes nothing.",
    )
    .addHelpText("after", examples("check --config db/retention.yaml"))
    .action(async () => {
      const report = await session.ask("check", { policies: session.flags.policy });
      const errors = report.problems.filter(({ severity }) => severity === "error");
      session.output.warn(errors.flatMap((error) => [...problemView(error), ""]));
      session.output.answer(report, checkView(report));
      session.exitCode = report.ok ? EXIT.done : EXIT.refused;
    });
}
