import type { Command } from "commander";
import type { StatusReport } from "../../commands/health.ts";
import { refused } from "../../core/errors.ts";
import { toPrometheus } from "../../output/prometheus.ts";
import { EXIT, type ExitCode } from "../exit.ts";
import { examples } from "../flags.ts";
import type { Session } from "../session.ts";
import { statusView } from "../views/status.ts";

export function addStatus(program: Command, session: Session): void {
  program
    .command("status")
    .summary("say whether retention is healthy")
    .description(
      "Show each policy's last run, what is held, paused, failing, overdue or behind, and recent runs.",
    )
    .option("--exit-code", "for a monitor: exit 1 unless healthy, or 3 if only held")
    .option("--prometheus", "print metrics in Prometheus's text format")
    .addHelpText("after", examples("status", "status --function my-producer"))
    .action(async ({ exitCode, prometheus }: { exitCode?: boolean; prometheus?: boolean }) => {
      if (prometheus && session.output.json)
        throw refused("--prometheus and --json are two formats. Choose one.");
      const report = await session.ask("status", { policies: session.flags.policy });
      const lines = prometheus
        ? toPrometheus(report).split("\n").slice(0, -1)
        : statusView(report, session.hint);
      session.output.answer(report, lines);
      if (exitCode) session.exitCode = healthCode(report);
    });
}

function healthCode({
  healthy,
  policies,
  waitingForArchive = [],
  waitingResources = [],
}: StatusReport): ExitCode {
  if (healthy) return EXIT.done;
  const concerns = new Set(policies.flatMap((policy) => policy.concerns));
  const isOnlyHeld =
    concerns.size === 1 &&
    concerns.has("held") &&
    ![...waitingForArchive, ...waitingResources].some(({ stranded }) => stranded);
  return isOnlyHeld ? EXIT.held : EXIT.failed;
}
