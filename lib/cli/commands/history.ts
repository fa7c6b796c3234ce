import { type Command, Option } from "commander";
import { historyMarkdown } from "../../output/markdown/history.ts";
import { examples, nonEmpty, single } from "../flags.ts";
import { markdownAnswer, markdownOption } from "../markdown.ts";
import type { Session } from "../session.ts";
import { historyView } from "../views/history.ts";

interface HistoryFlags {
  since?: string;
  by?: "day" | "month";
  markdown?: boolean;
}

export function addHistory(program: Command, session: Session): void {
  program
    .command("history")
    .summary("show all that the policies have ever done")
    .description(
      "Show the rows deleted and changed in each table, and every approval, pause, restore and new rule. It is never pruned.",
    )
    .option("--since <duration>", "how far back to look (default: to the start)", single(nonEmpty))
    .addOption(new Option("--by <period>", "the length of one line (default: day)").choices(["day", "month"]))
    .addOption(markdownOption("print a document for an auditor, with a chart"))
    .addHelpText("after", examples("history --since 30d", "history --by month --markdown > HISTORY.md"))
    .action(async ({ markdown, ...flags }: HistoryFlags) => {
      const inMarkdown = markdown && markdownAnswer(session);
      const report = await session.ask("history", { ...flags, policies: session.flags.policy });
      if (inMarkdown) inMarkdown(historyMarkdown(report));
      else session.output.answer(report, historyView(report));
    });
}
