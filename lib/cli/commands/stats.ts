import { type Command, InvalidArgumentError } from "commander";
import { RetentionError } from "../../core/errors.ts";
import { parseDuration, toMilliseconds } from "../../policy/values/duration.ts";
import { examples, single, tenantOption } from "../flags.ts";
import { flag, policyFlags } from "../hints.ts";
import type { Session } from "../session.ts";
import { statsView } from "../views/stats.ts";

const DEFAULT_SECONDS = 7 * 86_400;

export function addStats(program: Command, session: Session): void {
  program
    .command("stats")
    .summary("total up a period's cleanups")
    .description(
      "Show rows, average duration and error rate: in all, by policy and by tenant. Needs no policy file.",
    )
    .option("--since <duration>", "how far back to look (default: 7 days)", single(seconds))
    .addOption(tenantOption("only this tenant"))
    .addHelpText("after", examples("stats --since 24h", "stats --since 30d --tenant 42 --json"))
    .action(async ({ since = DEFAULT_SECONDS, tenant }: { since?: number; tenant?: string }) => {
      const filter = { sinceSeconds: since, policies: session.flags.policy, tenant };
      const report = await session.ask("stats", filter);
      const asTyped = [...policyFlags(filter.policies), ...flag("--tenant", tenant)];
      session.output.answer(report, statsView(report, asTyped));
    });
}

function seconds(text: string): number {
  try {
    return toMilliseconds(parseDuration(text)) / 1000;
  } catch (error) {
    throw error instanceof RetentionError ? new InvalidArgumentError(error.message) : error;
  }
}
