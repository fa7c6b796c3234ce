import type { Problem } from "../core/errors.ts";
import type { Path, Policy, PolicyFile } from "../policy/types.ts";

/** Something that does not stop a policy, but that its author should know. */
export interface Warning {
  /** Within the policy. */
  path: Path;
  message: string;
  remedy?: string;
}

export function located(file: PolicyFile, { name }: Policy, warnings: Warning[]): Problem[] {
  return warnings.map(({ path, ...warning }) => ({
    ...file.locate(["policies", name, ...path]),
    severity: "warning",
    policy: name,
    ...warning,
  }));
}
