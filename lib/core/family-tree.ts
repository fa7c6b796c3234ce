import { sum } from "./lists.ts";
import type { Relative } from "./results.ts";

/** Each before those below it. */
export const relativesIn = (family: Relative[]): Relative[] =>
  family.flatMap((relative) => [relative, ...relativesIn(relative.below)]);

export const rowsIn = (family: Relative[]): number => sum(relativesIn(family).map(({ rows }) => rows));
