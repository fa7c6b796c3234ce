import type { Path } from "../../policy/types.ts";

/** Something that does not stop a policy, but that its author should know. */
export interface Warning {
  /** Within the policy. */
  path: Path;
  message: string;
  remedy?: string;
}
