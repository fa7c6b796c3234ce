import type { RestoreReport } from "../../core/results.ts";
import type { Hint } from "../hints.ts";
import type { Line } from "../text.ts";
import { command, field, paragraphs } from "./layout.ts";
import { heading } from "./policy.ts";
import { count, number, rows } from "./words.ts";

const CONFLICT_ADVICE = "Rows that depend on these wait too. Clear the way and restore again.";

export function restoreView({ policies }: RestoreReport, hint: Hint): Line[] {
  return paragraphs(...policies.map((policy) => policyRestoreView(policy, hint)));
}

function policyRestoreView(policy: RestoreReport["policies"][number], hint: Hint): Line[] {
  const { name, conflicts, conflictDetails, resourcesDeleted } = policy;
  const changes = policy.tables.flatMap(({ table, inserted, reverted, withdrawn }) => [
    ...(inserted > 0 ? [`${rows(inserted)} put back into ${table}`] : []),
    ...(reverted > 0 ? [`the old values put back in ${rows(reverted)} of ${table}`] : []),
    ...(withdrawn > 0 ? [`${count(withdrawn, "tombstone")} withdrawn from ${table}`] : []),
  ]);
  const some = changes.length > 0;
  const outside = `what the run deleted outside the database (${number(resourcesDeleted)}) cannot be brought back`;
  return [
    conflicts > 0
      ? heading(
          name,
          `${some ? "restored, except for" : "nothing restored,"} ${rows(conflicts)} in conflict`,
          "yellow",
        )
      : heading(name, some ? "restored" : "nothing to restore", "green"),
    ...field("restored", changes),
    ...field("conflicts", conflicts > 0 ? [...conflictDetails, CONFLICT_ADVICE] : [], "yellow"),
    ...field("outside", resourcesDeleted > 0 ? [outside] : [], "yellow"),
    ...field("paused", [
      "so that the next run does not take the rows again. Mend the policy, then:",
      command(hint("resume", "--policy", name)),
    ]),
  ];
}
