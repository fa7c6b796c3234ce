import { Stack } from "aws-cdk-lib";
import { Retention } from "../../lib/cdk/index.ts";
import { built } from "../support/built.ts";
import { range } from "../support/engine.ts";
import { inspect, uncheckedApp } from "./template.ts";
import { secretIn } from "./variants.ts";

beforeAll(() => built("lambdas"), 120_000);

function synthesised(count: number, policyOf, props = {}) {
  const app = uncheckedApp();
  const stack = new Stack(app, "Stack");
  const policies = Object.fromEntries(
    range(1, count).map((n) => [`p${n}`, { table: "t", expire: { at: "at" }, ...policyOf(n) }]),
  );
  new Retention(stack, "Retention", {
    policies: { policies },
    database: { secret: secretIn(stack) },
    ...props,
  });
  return inspect(app.synth(), stack);
}

const prefixed = (n) => ({
  actions: [{ deleteObjects: { bucket: "uploads", key: "k", prefix: `tenants/${n}/files/` } }, "delete"],
});

test("the permissions of many actions fit IAM's limit, or the file is refused", () => {
  const documents = synthesised(60, prefixed)
    .ofType("AWS::IAM::Policy")
    .filter(({ Roles }) => Roles[0].includes("Consumer"));
  expect(JSON.stringify(documents.map(({ PolicyDocument }) => PolicyDocument)).length).toBeLessThan(10_240);
  expect(() => synthesised(400, prefixed)).toThrow(/IAM/);
});

test("the dashboard does not grow with hundreds of policies", () => {
  const [{ DashboardBody }] = synthesised(600, () => ({ actions: ["delete"] })).ofType(
    "AWS::CloudWatch::Dashboard",
  );
  expect([DashboardBody.includes("SEARCH("), DashboardBody.includes("p599")]).toEqual([true, false]);
});

test("each rate has a schedule and an alarm of its own", () => {
  const stack = synthesised(3, (n) => ({
    actions: ["delete"],
    ...(n > 1 && { schedule: { cron: "0 * * * *" } }),
  }));
  expect(stack.ofType("AWS::Scheduler::Schedule")).toHaveLength(2);
  expect(Object.keys(stack.resources).filter((id) => id.includes("MissedRun"))).toHaveLength(2);
});

test.each([
  [{ functions: { consumer: { memorySize: 128 } } }, /memorySize/],
  [{ alarmThresholds: { JobErrorRate: 500 } }, /JobErrorRate/],
])("%j is refused", (props, cause) => {
  expect(() => synthesised(1, () => ({ actions: ["delete"] }), props)).toThrow(cause);
});
