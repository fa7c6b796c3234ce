import { formatProblem, type Problem } from "../../core/errors.ts";
import type { CheckReport } from "../../core/results.ts";
import { type Line, prose, styled } from "../text.ts";
import { codeLines, paragraphs } from "./layout.ts";
import { count } from "./words.ts";

const MOST_STATEMENTS = 10;

function shortened(remedy: string): string {
  const statements = remedy.split("\n");
  const more = statements.length - MOST_STATEMENTS;
  return more > 0
    ? [...statements.slice(0, MOST_STATEMENTS), `-- and ${more} more, which --json lists`].join("\n")
    : remedy;
}

export function problemView({ severity, remedy, ...problem }: Problem): Line[] {
  const label = `${severity}: `;
  const indent = " ".repeat(label.length);
  const lines = formatProblem({ severity, ...problem }).split("\n");
  return [
    ...lines.map((line, index) => [
      index === 0 ? styled(severity === "error" ? "red" : "yellow", label) : indent,
      prose(line),
    ]),
    ...(remedy
      ? codeLines(severity === "error" ? remedy : shortened(remedy)).map((line) => [indent, line])
      : []),
  ];
}

/** The warnings and the verdict. Errors go to stderr, as those of every other command do. */
export function checkView({ ok, policies, problems }: CheckReport): Line[] {
  const mild = problems.filter(({ severity }) => severity === "warning");
  const errors = problems.length - mild.length;
  const warnings = count(mild.length, "warning");
  const fit = `${count(policies.length, "policy fits", "policies fit")} the database`;
  const verdict = ok
    ? styled("green", problems.length > 0 ? `${fit}, with ${warnings}.` : `${fit}.`)
    : styled("red", `${count(errors, "error")}, ${warnings}.`);
  return paragraphs(...mild.map(problemView), [[verdict]]);
}
