import type { Command } from "commander";
import { runHere } from "../../engine/run-here.ts";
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
    .action(({ group, tenant, approve, workers }: RunFlags) => {
      const request = { policies: session.flags.policy, group, tenant, approve, trigger: "cli" };
      return showRun(session, {
        workers,
        there: { command: "run", ...request },
        here: (engine, options) => runHere(engine, request, options),
      });
    });
}
