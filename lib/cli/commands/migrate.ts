import type { Command } from "commander";
import { migrate, migrationSql } from "../../engine/migrate.ts";
import { examples, refusePolicyFlag } from "../flags.ts";
import type { Session } from "../session.ts";
import { count } from "../views/words.ts";

export function addMigrate(program: Command, session: Session): void {
  program
    .command("migrate")
    .summary("create or upgrade the retention schema")
    .description(
      "Create or upgrade the retention schema, which holds runs, the log and undo. Needs no policy file.",
    )
    .option("--print", "print the SQL, and connect to nothing")
    .addHelpText("after", examples("migrate", "migrate --print > retention.sql"))
    .hook("preAction", refusePolicyFlag)
    .action(async ({ print }: { print?: boolean }) => {
      if (print) {
        const sql = migrationSql();
        return session.output.answer({ sql }, sql.replaceAll("\t", "  ").trimEnd().split(/\r?\n/));
      }
      const result = await migrate(session.database());
      const applied =
        result.applied.length > 0 ? `Applied ${count(result.applied.length, "migration")}. ` : "";
      session.output.answer(result, [`${applied}The retention schema is up to date.`]);
    });
}
