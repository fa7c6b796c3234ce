import { expect, test } from "@jest/globals";
import { range } from "../support/engine.ts";
import { SHORT_RUN, worldOf } from "./world.ts";

/** The names of all that was drawn for these seeds. */
const featuresOf = (seeds: number[]) =>
  new Set(
    seeds
      .map(worldOf)
      .flatMap(({ schema, file, migration }) => [
        schema.zone,
        ...schema.tables.flatMap(({ layout, keyKind, timeType, hasTriggersOff }) => [
          ...[layout, keyKind, timeType],
          hasTriggersOff && "triggers off",
        ]),
        ...schema.links.flatMap(({ onDelete, isDeferred, isNotValid }) => [
          ...[onDelete, isDeferred && "deferred key", isNotValid && "NOT VALID"],
        ]),
        ...schema.triggers.map(({ kind, isDisabled }) => (isDisabled ? "disabled trigger" : kind)),
        ...Object.values(file.policies).flatMap((policy) => [
          ...Object.keys(policy),
          policy.age.related && "dated by related rows",
          policy.where?.related && "chosen by related rows",
          ...policy.actions.flatMap((action) => [
            ...Object.keys(action),
            ...Object.keys(action.delete ?? {}),
          ]),
        ]),
        ...[migration?.kind, migration?.after],
      ]),
  );

test("the short run has every feature of a long one", () => {
  expect(featuresOf(range(0, SHORT_RUN - 1))).toEqual(featuresOf(range(0, 299)));
});

test("a seed always gives the same world", () => {
  expect(worldOf(7)).toEqual(worldOf(7));
});
