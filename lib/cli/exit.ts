import { gravest, type PolicyResult } from "../core/results.ts";

export const EXIT = { done: 0, failed: 1, refused: 2, held: 3, interrupted: 130 } as const;

export type ExitCode = (typeof EXIT)[keyof typeof EXIT];

export function exitCodeOf(policies: Pick<PolicyResult, "status">[]): ExitCode {
  const status = gravest(policies);
  return status === "refused" || status === "failed" || status === "held" ? EXIT[status] : EXIT.done;
}
