import { asFailure, formatProblem, type Problem } from "../core/errors.ts";
import type { CheckReport } from "../core/results.ts";

/** CloudFormation takes 4 kB for a custom resource's whole answer, and a character may take six bytes of JSON. */
const MOST_CHARACTERS = 400;

/** What a deployment says of `check`, in one line. One that could not be made has not passed. */
export async function verdictOn(
  checking: Promise<CheckReport>,
): Promise<{ ok: boolean; problems: Problem[]; verdict: string }> {
  const problems = await checking.then(
    (report) => report.problems,
    (error: unknown): Problem[] => [{ severity: "error", message: asFailure(error).message }],
  );
  const errors = problems.filter(({ severity }) => severity === "error");
  const counts = `errors: ${errors.length}, warnings: ${problems.length - errors.length}`;
  if (errors.length === 0) return { ok: true, problems, verdict: `check passed (${counts}).` };
  const causes = [...errors.map(formatProblem).join(" ").replace(/\s+/g, " ")];
  const shown = causes.length > MOST_CHARACTERS ? [...causes.slice(0, MOST_CHARACTERS), "..."] : causes;
  return { ok: false, problems, verdict: `check FAILED (${counts}). ${shown.join("")}` };
}
