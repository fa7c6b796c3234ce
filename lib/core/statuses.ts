/** Among several policies, the first of these that any has speaks for them all. */
const GRAVEST_FIRST = ["refused", "failed", "held", "behind", "done", "paused", "disabled"] as const;

export type PolicyStatus = (typeof GRAVEST_FIRST)[number];

export const gravest = (policies: { status: PolicyStatus }[]): PolicyStatus =>
  GRAVEST_FIRST.find((wanted) => policies.some(({ status }) => status === wanted)) ?? "done";

/** The status of one policy, planned or run, from all that is true of it. */
export const statusFrom = (facts: Partial<Record<PolicyStatus, unknown>>): PolicyStatus =>
  (["refused", "disabled", "failed", "paused", "held", "behind"] as const).find((status) => facts[status]) ??
  "done";

export const hasFailed = ({ status }: { status: PolicyStatus }): boolean =>
  status === "failed" || status === "refused";
