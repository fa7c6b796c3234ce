import { App, Stack } from "aws-cdk-lib";
import { Code, Function as Lambda, Runtime } from "aws-cdk-lib/aws-lambda";
import { Secret } from "aws-cdk-lib/aws-secretsmanager";
import { Retention } from "../../lib/cdk/index.ts";
import { built } from "../support/built.ts";
import { inspect, scratch } from "./template.ts";

beforeAll(() => built("lambdas"), 120_000);

const calling = (call, enabled) => ({ table: "items", where: "old", enabled, actions: [{ call }, "delete"] });
const policies = {
  tables: { notes: { resources: { call: "search" } } },
  policies: { on: calling("billing", true), off: calling("absent", false) },
};

function synthesise(...names) {
  const app = new App({ outdir: scratch(), stackTraces: false, builtinCloudFormationValidation: false });
  const stack = new Stack(app, "Local");
  const props = { runtime: Runtime.NODEJS_24_X, handler: "index.handler", code: Code.fromInline("0") };
  const handlers = Object.fromEntries(names.map((name) => [name, new Lambda(stack, name, props)]));
  new Retention(stack, "Retention", {
    policies,
    handlers,
    database: { secret: new Secret(stack, "Secret") },
  });
  return inspect(app.synth(), stack);
}

test("the consumer alone may invoke, and only the functions that the file calls", () => {
  const template = synthesise("search", "billing", "unused");
  const invokes = (role) =>
    template.grantsOf(`Retention${role}Role`).filter((grant) => grant.startsWith("lambda:"));
  expect(["Consumer", "Producer", "Stats"].map(invokes)).toEqual([
    ["lambda:InvokeFunction <billing>", "lambda:InvokeFunction <search>"],
    [],
    [],
  ]);
});

test("a missing function is refused at synthesis", () => {
  expect(() => synthesise("billing", "serch")).toThrow(
    /call "search", so handlers needs .* Did you mean "serch"/,
  );
});
