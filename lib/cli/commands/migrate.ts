import type { Command } from "commander";
import { isPublished } from "../../commands/migrate.ts";
import { refused } from "../../core/errors.ts";
import { migrationSql, type Script } from "../../state/migrate.ts";
import { REFRESH } from "../../state/publications.ts";
import { examples, nonEmpty, refusePolicyFlag, single } from "../flags.ts";
import type { Session } from "../session.ts";
import { nextStep } from "../views/layout.ts";
import { count } from "../views/words.ts";

export function addMigrate(program: Command, session: Session): void {
  program
    .command("migrate")
    .summary("create or upgrade the retention schema")
    .description(
      "Create or upgrade the retention schema, which holds runs, the log and undo. Needs no policy file.",
    )
    .option("--print", "print the SQL, and connect to nothing")
    .option("--from <migration>", "with --print: leave out earlier migrations", single(nonEmpty))
    .option("--subscriber", "with --print: the SQL for a logical replication subscriber")
    .addHelpText(
      "after",
      examples("migrate", "migrate --print > retention.sql", "migrate --print --subscriber"),
    )
    .hook("preAction", refusePolicyFlag)
    .action(async ({ print, ...script }: Script & { print?: boolean }) => {
      if (print) {
        const sql = migrationSql(script);
        return session.output.answer({ sql }, sql.replaceAll("\t", "  ").trimEnd().split(/\r?\n/));
      }
      if (script.from || script.subscriber) {
        throw refused("--from and --subscriber need --print.");
      }
      const result = await session.ask("migrate", {});
      const applied =
        result.applied.length > 0 ? `Applied ${count(result.applied.length, "migration")}. ` : "";
      const needsRefresh = result.applied.length > 0 && (await isPublished(session.database()));
      session.output.answer(result, [
        `${applied}The retention schema is up to date.`,
        ...(needsRefresh ? nextStep("It is published. On each subscriber, now run:", REFRESH) : []),
      ]);
    });
}
