import { existsSync, writeFileSync } from "node:fs";
import type { Command } from "commander";
import { type RetentionError, refused } from "../../core/errors.ts";
import { examples, nonEmpty, refusePolicyFlag, single } from "../flags.ts";
import { DEFAULT_CONFIG, type Session } from "../session.ts";
import { initView } from "../views/init.ts";

export function addInit(program: Command, session: Session): void {
  program
    .command("init")
    .summary("write a starter policy file from the database's tables")
    .description(
      "Write a starter file for the largest tables, with every policy disabled. Never overwrites one.",
    )
    .option(
      "--erasure <table>",
      "print a policy that erases a row of this table, and write nothing",
      single(nonEmpty),
    )
    .addHelpText("after", examples("init --database-url postgres://localhost/app", "init --erasure users"))
    .hook("preAction", refusePolicyFlag)
    .action(async ({ erasure }: { erasure?: string }) => {
      if (erasure !== undefined) {
        const draft = await session.ask("initErasure", { table: erasure });
        return session.output.answer(draft, draft.text.trimEnd().split("\n"));
      }
      const file = session.flags.config ?? DEFAULT_CONFIG;
      if (existsSync(file)) throw unwritable(file, "EEXIST");
      const { text, ...found } = await session.ask("init", {});
      try {
        writeFileSync(file, text, { flag: "wx" });
      } catch (error) {
        throw unwritable(file, (error as NodeJS.ErrnoException).code);
      }
      session.output.answer({ file, ...found }, initView(file, found, session.hint));
    });
}

const CAUSES: Record<string, string> = {
  EEXIST: "it exists, and init never overwrites. Name another file with --config",
  ENOENT: "its folder does not exist",
  EACCES: "permission denied",
};

function unwritable(file: string, code = "unknown cause"): RetentionError {
  return refused(`Cannot write ${file}: ${CAUSES[code] ?? code}.`, code);
}
