import type { Problem } from "../core/errors.ts";
import { groupBy } from "../core/lists.ts";
import { inWords } from "../core/words.ts";
import type { Path, Policy, PolicyFile } from "../policy/types.ts";

/** Something that does not stop a policy, but that its author should know. */
export interface Warning {
  /** Within the policy, unless it begins with `tables`. */
  path: Path;
  message: string;
  remedy?: string;
  /** Where a large schema can have many like it: its own `subject`, and the words for them all, which end in a list. */
  alike?: { subject: string; summary: string };
}

const MOST_SPELT_OUT = 3;
const MOST_SUBJECTS = 5;

/** Many of one kind become one. */
function grouped(warnings: Warning[]): Warning[] {
  return [...groupBy(warnings, ({ alike, message }) => alike?.summary ?? message).values()].flatMap(
    (same) => {
      const subjects = [...new Set(same.flatMap(({ alike }) => alike?.subject ?? []))];
      const [first] = same;
      if (!first?.alike || subjects.length <= MOST_SPELT_OUT) return same;
      const more = subjects.length > MOST_SUBJECTS ? [`${subjects.length - MOST_SUBJECTS} more`] : [];
      const remedy = [...new Set(same.flatMap((each) => each.remedy ?? []))].join("\n");
      const message = `${subjects.length} ${first.alike.summary}: ${inWords([...subjects.slice(0, MOST_SUBJECTS), ...more], "and")}.`;
      return [{ path: first.path, message, ...(remedy && { remedy }) }];
    },
  );
}

export function located(file: PolicyFile, { name }: Policy, warnings: Warning[]): Problem[] {
  return grouped(warnings).map(({ path, alike: _alike, ...warning }) => ({
    ...file.locate(path[0] === "tables" ? path : ["policies", name, ...path]),
    severity: "warning",
    policy: name,
    ...warning,
  }));
}
