import { refused } from "../core/errors.ts";
import type { Selection } from "../core/results.ts";
import { didYouMean } from "../core/words.ts";
import type { Policy, PolicyFile } from "../policy/types.ts";

/** In the file's order. */
export function selectPolicies(file: PolicyFile, { policies: names, group, tenant }: Selection): Policy[] {
  const known = file.policies.map(({ name }) => name);
  const unknown = names?.find((name) => !known.includes(name));
  if (unknown !== undefined) throw refused(`There is no policy "${unknown}".${didYouMean(unknown, known)}`);
  // Taking an empty list for "all" would turn a caller's mistake into a full run.
  const named = file.policies.filter(({ name }) => names?.includes(name) ?? true);

  const selected = named.filter((policy) => tenant === undefined || policy.tenant !== undefined);
  if (tenant !== undefined && selected.length === 0) {
    throw refused('A run for one tenant needs a policy with "tenant", and none is selected.');
  }
  if (group !== undefined) {
    const [policy, ...others] = selected;
    if (!policy || others.length > 0) throw refused("A run for one group needs exactly one policy. Name it.");
    if (policy.groupBy.length !== 1) {
      throw refused(
        `A run for one group needs a policy grouped by one column, which "${policy.name}" is not.`,
      );
    }
  }
  return selected;
}
