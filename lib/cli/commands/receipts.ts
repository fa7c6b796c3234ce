import { type Command, Option } from "commander";
import type { Receipt } from "../../core/receipts.ts";
import { examples, nonEmpty, single } from "../flags.ts";
import type { Session } from "../session.ts";
import { receiptsView } from "../views/receipts.ts";

/** Well within the 6 MB that a Lambda function may answer with. */
const PAGE = 500;

export function addReceipts(program: Command, session: Session): void {
  program
    .command("receipts")
    .summary("list the receipts of erasures")
    .description("List the receipts of erasures, oldest first. They never expire.")
    .addOption(new Option("--key <key>", "only those for this key").argParser(single(nonEmpty)))
    .option("--open", "only requests that are not met yet")
    .addHelpText("after", examples("receipts --open", "receipts --key 42 --json"))
    .action(async (flags: { key?: string; open?: boolean }) => {
      const limit = session.flags.function === undefined ? undefined : PAGE;
      const pages: Receipt[][] = [];
      do {
        const filter = { ...flags, policies: session.flags.policy, limit, offset: PAGE * pages.length };
        pages.push((await session.ask("receipts", filter)).receipts);
      } while (pages.at(-1)?.length === limit);
      const receipts = pages.flat();
      session.output.answer({ receipts }, receiptsView(receipts, session.hint));
    });
}
