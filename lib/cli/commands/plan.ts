import { type Command, InvalidArgumentError, Option } from "commander";
import { planTime } from "../../commands/plan/time.ts";
import { refused } from "../../core/errors.ts";
import { hasFailed } from "../../core/results.ts";
import { planMarkdown } from "../../output/markdown/plan.ts";
import { EXIT, exitCodeOf } from "../exit.ts";
import { examples, groupOption, nonEmpty, type ScopeFlags, single, tenantOption } from "../flags.ts";
import { markdownAnswer, markdownOption } from "../markdown.ts";
import type { Session } from "../session.ts";
import { planSummaryView, policyPlanView } from "../views/plan.ts";
import { noticeLines } from "../views/policy.ts";
import { rowPlanView, rowSummaryView } from "../views/row.ts";

interface PlanFlags extends ScopeFlags {
  key?: string;
  at?: string;
  markdown?: boolean;
  sql?: boolean;
  search?: boolean;
  includeDisabled?: boolean;
}

export function addPlan(program: Command, session: Session): void {
  program
    .command("plan")
    .summary("show what a run would do")
    .description("Show what a run would do. Writes nothing, so a read-only role or a replica is enough.")
    .addOption(groupOption())
    .addOption(tenantOption())
    .addOption(
      new Option("--key <key>", "explain one row; a key of several columns is a JSON array")
        .argParser(single(nonEmpty))
        .conflicts(["group", "tenant", "sql"]),
    )
    .option("--at <time>", "as if the clock stood there, such as 2030-01-31", single(time))
    .addOption(markdownOption("print a comment for a pull request").conflicts(["key", "sql"]))
    .option("--search", "look through the whole database for a person (with --key), or for orphans")
    .option("--sql", "print the statements of a batch")
    .option("--include-disabled", "plan policies with enabled: false as if it were true")
    .addHelpText(
      "after",
      examples(
        "plan",
        "plan --policy sessions --sql",
        "plan --policy orders --key 42",
        "plan --at 2030-01-31",
      ),
    )
    .action((flags: PlanFlags) => showPlan(session, flags));
}

function time(text: string): string {
  const { data, error } = planTime.safeParse(text);
  if (error) throw new InvalidArgumentError(`It must be ${error.issues[0]?.message}.`);
  return data;
}

async function showPlan(session: Session, flags: PlanFlags): Promise<void> {
  const { group, tenant, key, at, markdown, sql = false, search, includeDisabled } = flags;
  if (includeDisabled && session.flags.function !== undefined) {
    throw refused("--include-disabled needs the file, so it takes no --function.");
  }
  const { output } = session;
  const inMarkdown = markdown && markdownAnswer(session);
  const selection = { policies: session.flags.policy, group, tenant };
  const file = await session.policyFile();
  const enabled = {
    ...file,
    policies: file.policies.map((policy) => ({ ...policy, enabled: policy.enabled || true })),
  };
  const report = await output.during("Counting", ({ observe }) =>
    session.ask(
      "plan",
      { ...selection, key, at, search },
      { file: includeDisabled ? enabled : file, observe },
    ),
  );
  const failed = report.policies.filter(hasFailed);
  session.exitCode =
    failed.length === 0 && report.policies.some((each) => each.search?.ok === false)
      ? EXIT.failed
      : exitCodeOf(failed);
  if (inMarkdown) {
    output.warn(failed.flatMap(({ errors }) => noticeLines({ errors, warnings: [] })));
    return inMarkdown(planMarkdown(report));
  }

  // A deployed producer does not restore.
  const restoreHint = session.flags.function === undefined ? session.hint : undefined;
  for (const policy of file.policies) {
    const part = report.policies.find(({ name }) => name === policy.name);
    if (!part) continue;
    const lines = [
      ...(part.row ? rowPlanView(part, part.row, policy, restoreHint) : policyPlanView(part, policy, sql)),
      "",
    ];
    if (hasFailed(part)) output.warn(lines);
    else if (!output.json) output.tell(lines);
  }
  output.answer(
    report,
    key === undefined ? planSummaryView(report, file, selection, session.hint) : rowSummaryView(report),
  );
}
