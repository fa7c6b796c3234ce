import type { Command } from "commander";
import { refused } from "../../core/errors.ts";
import { hasFailed } from "../../core/results.ts";
import { exitCodeOf } from "../exit.ts";
import { examples, groupOption, type ScopeFlags, tenantOption } from "../flags.ts";
import type { Session } from "../session.ts";
import { planSummaryView, policyPlanView } from "../views/plan.ts";

interface PlanFlags extends ScopeFlags {
  sql?: boolean;
  includeDisabled?: boolean;
}

export function addPlan(program: Command, session: Session): void {
  program
    .command("plan")
    .summary("show what a run would do")
    .description("Show what a run would do. Writes nothing, so a read-only role or a replica is enough.")
    .addOption(groupOption())
    .addOption(tenantOption())
    .option("--sql", "print the statements of a batch")
    .option("--include-disabled", "plan policies with enabled: false as if it were true")
    .addHelpText("after", examples("plan", "plan --policy sessions --sql"))
    .action((flags: PlanFlags) => showPlan(session, flags));
}

async function showPlan(
  session: Session,
  { group, tenant, sql = false, includeDisabled }: PlanFlags,
): Promise<void> {
  if (includeDisabled && session.flags.function !== undefined) {
    throw refused("--include-disabled needs the file, so it takes no --function.");
  }
  const { output } = session;
  const selection = { policies: session.flags.policy, group, tenant };
  const file = await session.policyFile();
  const enabled = {
    ...file,
    policies: file.policies.map((policy) => ({ ...policy, enabled: policy.enabled || true })),
  };
  const report = await output.during("Counting", () =>
    session.ask("plan", selection, { file: includeDisabled ? enabled : file }),
  );

  for (const policy of file.policies) {
    const part = report.policies.find(({ name }) => name === policy.name);
    if (!part) continue;
    const lines = [...policyPlanView(part, policy, sql), ""];
    if (hasFailed(part)) output.warn(lines);
    else if (!output.json) output.tell(lines);
  }
  output.answer(report, planSummaryView(report, file, selection, session.hint));
  session.exitCode = exitCodeOf(report.policies.filter(hasFailed));
}
