import type { PolicyFile } from "./types.ts";

/*
 * `description`, `owner` and `exempt` are for people. Writing or changing one must not unsettle a held run, and
 * dropping an exempt table must not stop the policies.
 */

interface Written {
  policies: Record<string, object>;
  tables?: Record<string, { exempt?: string }>;
}

/** Spread over a policy, it takes out of that policy's JSON the notes, and the schedule, which chooses no row either. */
export const NO_NOTES = { description: undefined, owner: undefined, schedule: undefined };

const isOnlyExempt = (facts: object = {}): boolean => Object.keys(facts).join() === "exempt";

/** A policy and the `tables`, as they would have been written with no notes. */
export function withoutNotes(document: unknown, name: string): { policy: object; tables?: object } {
  const { policies, tables = {} } = document as Written;
  const facts = Object.entries(tables)
    .filter(([, written]) => !isOnlyExempt(written))
    .map(([table, written]) => [table, { ...written, exempt: undefined }]);
  return {
    policy: { ...policies[name], ...NO_NOTES },
    tables: facts.length > 0 ? Object.fromEntries(facts) : undefined,
  };
}

/** Moves the exemptions out of `tables`, which every run reads. */
export function withExemptions(file: Omit<PolicyFile, "exemptions">): PolicyFile {
  const { tables = {} } = file.document as Written;
  return {
    ...file,
    tables: file.tables.filter(({ name }) => !isOnlyExempt(tables[name])),
    exemptions: Object.entries(tables).flatMap(([table, { exempt }]) =>
      exempt === undefined ? [] : [{ table, reason: exempt.trim() }],
    ),
  };
}
