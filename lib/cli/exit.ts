import type { PolicyResult } from "../engine/reports.ts";

export const EXIT = { done: 0, failed: 1, refused: 2, held: 3, interrupted: 130 } as const;

export type ExitCode = (typeof EXIT)[keyof typeof EXIT];

export function exitCodeOf(policies: Pick<PolicyResult, "status">[]): ExitCode {
  const gravest = (["refused", "failed", "held"] as const).find((status) =>
    policies.some((policy) => policy.status === status),
  );
  return EXIT[gravest ?? "done"];
}
