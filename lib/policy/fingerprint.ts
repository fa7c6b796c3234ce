import { createHash } from "node:crypto";
import { NO_NOTES, withoutNotes } from "./notes.ts";
import type { Policy, PolicyFile } from "./types.ts";

const digest = (value: unknown): string =>
  createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 32);

/** Of the policy, the `tables` and the `timezone` as they were written, less their notes, so that no release changes it. */
export function fingerprintOf({ document, timezone }: PolicyFile, { name }: Policy): string {
  const { policy, tables } = withoutNotes(document, name);
  if (timezone) return digest([policy, tables ?? null, timezone]);
  return digest(tables ? [policy, tables] : policy);
}

/** Format 1 stored one of the parsed policy. */
export const formerFingerprintOf = (policy: Policy): string =>
  digest({ ...policy, ...NO_NOTES, guard: policy.guard ?? false });

/** The policy is the one from which a run's jobs and holds were made. */
export const isSamePolicy = (stored: string, file: PolicyFile, policy: Policy): boolean =>
  stored === fingerprintOf(file, policy) ||
  (file.tables.length === 0 && !file.timezone && stored === formerFingerprintOf(policy));
