/** Far beyond any real file, and small enough that refusing a runaway one is quick. */
export const LIMITS = {
  bytes: 1_000_000,
  depth: 32,
  /** Counted with every alias expanded. */
  values: 100_000,
  policies: 1_000,
  /** Items in one list, such as a policy's actions. */
  items: 1_000,
  /** Problems reported at once. */
  problems: 100,
};
