import { expect, test } from "@jest/globals";
import { parsePolicyObject } from "../../lib/actions/index.ts";
import { range } from "../support/engine.ts";
import { choiceOf, SHORT_RUN, shapeOf, VARIANTS, variantsOf } from "./shapes.ts";

test("the short run has every variant", () => {
  expect(
    new Set(
      range(0, SHORT_RUN - 1)
        .map(choiceOf)
        .flatMap(variantsOf),
    ),
  ).toEqual(new Set(VARIANTS));
});

test("every policy of a long run is one that the product accepts", () => {
  for (const seed of range(0, 299)) {
    const { policy, tables } = shapeOf(choiceOf(seed));
    expect(() =>
      parsePolicyObject({ version: 1, tables, policies: { [`seed-${seed}`]: policy } }),
    ).not.toThrow();
  }
});
