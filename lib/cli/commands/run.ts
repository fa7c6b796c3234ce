import type { Command } from "commander";
import { examples, groupOption, type ScopeFlags, tenantOption } from "../flags.ts";
import { showRun, type WorkerFlags, workersOption } from "../running.ts";
import type { Session } from "../session.ts";

interface RunFlags extends ScopeFlags, WorkerFlags {
  approve?: boolean;
}

export function addRun(program: Command, session: Session): void {
  program
    .command("run")
    .summary("apply the policies")
    .description(
      "Apply the policies. Ctrl-C finishes the current batch and leaves the rest for the next run.",
    )
    .addOption(groupOption())
    .addOption(tenantOption())
    .addOption(workersOption())
    .option("--approve", "lift the guard for this run")
    .addHelpText("after", examples("run", "run --policy unread-articles --group 42"))
    .action(({ workers, ...flags }: RunFlags) =>
      showRun(session, "run", { ...flags, policies: session.flags.policy, trigger: "cli" }, workers),
    );
}
