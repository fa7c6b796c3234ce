import { parsePolicyText } from "../../lib/actions/index.ts";
import { formatProblem, PolicyError } from "../../lib/core/errors.ts";

/** A file with one policy, p, on the table t. `body` starts on line 4. */
export function fileWith(body: string) {
  return `policies:\n  p:\n    table: t\n${body.replace(/^/gm, "    ")}\n`;
}

export const policyOf = (body: string) => parsePolicyText(fileWith(body)).policies[0];

export function problemsOf(parse: () => unknown): string[] {
  try {
    parse();
  } catch (error) {
    if (error instanceof PolicyError) return error.problems.map(formatProblem);
    throw error;
  }
  return [];
}

export const problemsIn = (text: string) => problemsOf(() => parsePolicyText(text, "r.yaml"));

export const days = (count: number) => ({ months: 0, days: count, seconds: 0 });
