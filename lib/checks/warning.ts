import type { Problem } from "../core/errors.ts";
import { groupBy } from "../core/lists.ts";
import { formatNumber, inWords } from "../core/words.ts";
import type { Policy, PolicyFile, Warning } from "../policy/types.ts";

/** A warning with its place in the file. */
export type Placed = Problem & Pick<Warning, "alike">;

export const place = (file: PolicyFile, { name }: Policy, warnings: Warning[]): Placed[] =>
  warnings.map(({ path, ...warning }) => ({
    ...file.locate(path[0] === "tables" ? path : ["policies", name, ...path]),
    severity: "warning",
    policy: path[0] === "tables" ? undefined : name,
    ...warning,
  }));

export const located = (file: PolicyFile, policy: Policy, warnings: Warning[]): Problem[] =>
  summarised(place(file, policy, warnings));

export const MOST_SPELT_OUT = 5;

/** Each thing is told once. Many of one kind become one entry for their policy, and many such, one for the file. */
export function summarised(problems: Placed[]): Problem[] {
  // One index can serve several needs.
  const sameness = (problem: Placed): string =>
    (problem.severity === "warning" && problem.remedy) || JSON.stringify(problem);
  const distinct = [...groupBy(problems, sameness).values()].flatMap((same) => same.slice(0, 1));
  const kinds = groupBy(distinct, (problem) => problem.alike?.summary ?? sameness(problem));
  return [...kinds.values()].flatMap((kind) => {
    const entries = [...groupBy(kind, ({ policy = "" }) => policy).values()].flatMap((own) =>
      own.length > MOST_SPELT_OUT ? merged(own) : own.map(({ alike: _alike, ...problem }) => problem),
    );
    return entries.length > MOST_SPELT_OUT ? merged(kind) : entries;
  });
}

function merged(same: Placed[]): Problem[] {
  const subjects = [...new Set(same.flatMap(({ alike }) => alike?.subject ?? []))];
  const more =
    subjects.length > MOST_SPELT_OUT ? [`${formatNumber(subjects.length - MOST_SPELT_OUT)} more`] : [];
  const remedy = [...new Set(same.flatMap((each) => each.remedy ?? []))].join("\n");
  return same.slice(0, 1).map(({ file, line, severity, policy, alike }) => ({
    file,
    line,
    severity,
    policy: same.every((each) => each.policy === policy) ? policy : undefined,
    message: `${formatNumber(subjects.length)} ${alike?.summary}: ${inWords([...subjects.slice(0, MOST_SPELT_OUT), ...more], "and")}.`,
    subjects,
    ...(remedy && { remedy }),
  }));
}
