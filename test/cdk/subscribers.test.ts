import { Stack } from "aws-cdk-lib";
import { Retention } from "../../lib/cdk/index.ts";
import { built } from "../support/built.ts";
import { inspect, uncheckedApp } from "./template.ts";
import { PHOTO_EVENTS, secretIn } from "./variants.ts";

beforeAll(() => built("lambdas"));

function migrationSettings(props) {
  const app = uncheckedApp();
  const stack = new Stack(app, "Stack");
  new Retention(stack, "Retention", {
    policies: PHOTO_EVENTS,
    database: { secret: secretIn(stack) },
    ...props,
  });
  return inspect(app.synth(), stack).environmentOf("Migrate");
}

test("subscribersMigratedTo reaches the migration, and must name one", () => {
  expect(migrationSettings({})).not.toHaveProperty("SUBSCRIBERS_MIGRATED_TO");
  expect(migrationSettings({ subscribersMigratedTo: "0001-initial" }).SUBSCRIBERS_MIGRATED_TO).toBe(
    "0001-initial",
  );
  expect(() => migrationSettings({ subscribersMigratedTo: "0001" })).toThrow("must be one of 0001-initial");
});
