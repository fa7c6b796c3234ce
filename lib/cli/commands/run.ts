import { type Command, InvalidArgumentError, Option } from "commander";
import { RetentionError } from "../../core/errors.ts";
import { parseTimeLimit } from "../../policy/values/duration.ts";
import { examples, groupOption, type ScopeFlags, single, tenantOption } from "../flags.ts";
import { ignoreWindowOption, showRun, type WorkerFlags, workersOption } from "../running.ts";
import type { Session } from "../session.ts";

interface RunFlags extends ScopeFlags, WorkerFlags {
  approve?: boolean;
  for?: number;
  due?: boolean;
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
    .addOption(
      new Option("--due", "only the policies whose scheduled time has come").conflicts(["group", "tenant"]),
    )
    .option("--approve", "lift the guard for this run")
    .option("--for <duration>", "stop after this long; every policy gets a share", single(seconds))
    .addOption(ignoreWindowOption())
    .addHelpText(
      "after",
      examples("run", "run --due", "run --for 30min", "run --policy unread-articles --group 42"),
    )
    .action(({ workers, for: forSeconds, ...flags }: RunFlags) =>
      showRun(
        session,
        "run",
        { ...flags, forSeconds, policies: session.flags.policy, trigger: "cli" },
        workers,
      ),
    );
}

function seconds(text: string): number {
  try {
    return parseTimeLimit(text) / 1000;
  } catch (error) {
    throw error instanceof RetentionError ? new InvalidArgumentError(error.message) : error;
  }
}
