import type { Command } from "commander";
import { coverageMarkdown } from "../../output/markdown/coverage.ts";
import { EXIT } from "../exit.ts";
import { examples, refusePolicyFlag } from "../flags.ts";
import { markdownAnswer, markdownOption } from "../markdown.ts";
import type { Session } from "../session.ts";
import { coverageView } from "../views/coverage.ts";
import { problemView } from "../views/problems.ts";

export function addCoverage(program: Command, session: Session): void {
  program
    .command("coverage")
    .summary("list every table, and what is decided about it")
    .description(
      "List every table, largest first, with the policies that cover it. Reads no row, and writes nothing.",
    )
    .option("--exit-code", "exit 1 while any table is undecided")
    .addOption(markdownOption("print a retention schedule for an auditor"))
    .addHelpText("after", examples("coverage --exit-code", "coverage --markdown > RETENTION.md"))
    .action(async ({ exitCode, markdown }: { exitCode?: boolean; markdown?: boolean }, command: Command) => {
      refusePolicyFlag(command);
      const { output } = session;
      const inMarkdown = markdown && markdownAnswer(session);
      const report = await session.ask("coverage", {});
      output.warn(report.problems.flatMap((problem) => [...problemView(problem), ""]));
      if (inMarkdown) inMarkdown(coverageMarkdown(report));
      else output.answer(report, coverageView(report));

      if (report.problems.length > 0) session.exitCode = EXIT.refused;
      else if (exitCode && report.tables.some(({ status }) => status === "undecided"))
        session.exitCode = EXIT.failed;
    });
}
