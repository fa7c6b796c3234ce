import type { Command } from "commander";
import type { Receipt } from "../../core/receipts.ts";
import { EXIT, type ExitCode } from "../exit.ts";
import { examples } from "../flags.ts";
import type { Session } from "../session.ts";
import { receiptsView } from "../views/receipts.ts";

export function addErase(program: Command, session: Session): void {
  program
    .command("erase")
    .summary("erase a person, and give a receipt")
    .description(
      "Carry out a policy with onRequest for these rows, look again, and give a receipt for each. It cannot be undone. " +
        "Exits 0 if all are complete, 3 if a keep rule holds one, and otherwise 1.",
    )
    .argument("<key...>", "the row's primary key; a JSON array if it has several columns")
    .addHelpText("after", examples("erase 42", "erase --policy erase-user 42 43"))
    .action(async (keys: string[], _flags: object, command: Command) => {
      const [policy, another] = session.flags.policy ?? [];
      if (another !== undefined) command.error("erase takes one --policy");
      const report = await session.output.during("Erasing", async () => {
        const signal = session.catchInterrupt();
        const asked = await session.ask("erase", { keys, policy }, { signal });
        const [remote, { runId }] = [await session.remote(), asked];
        if (!remote || runId === null) return asked;
        await remote.follow(await session.ask("report", { runId }), { signal });
        return { runId, ...(await session.ask("receipts", { ids: asked.receipts.map(({ id }) => id) })) };
      });
      session.output.answer(report, receiptsView(report.receipts, session.hint));
      session.exitCode = exitCodeOf(report.receipts);
    });
}

function exitCodeOf(receipts: Receipt[]): ExitCode {
  const unmet = receipts.filter(({ status }) => status !== "complete");
  if (unmet.length === 0) return EXIT.done;
  return unmet.every(({ status }) => status === "held") ? EXIT.held : EXIT.failed;
}
