import { START_DETAIL_TYPE } from "../../lib/aws/environment.ts";
import { parseCommand } from "../../lib/aws/protocol.ts";
import { remote } from "../../lib/aws/remote.ts";
import { RUN, useAws } from "./setup.ts";

const aws = useAws();
const answering = (payload, failed = false) =>
  aws.lambda.functions.set("producer", async () => ({ failed, payload }));
const run = (finished) => ({ runId: RUN, policies: [{ name: "sessions", finished }] });

test("the producer's refusal keeps its kind", async () => {
  answering({ ok: false, error: { kind: "refused", message: "No such policy." } });
  await expect(remote("producer").send({ command: "plan" })).rejects.toMatchObject({
    kind: "refused",
    message: "No such policy.",
  });
});

test.each([
  ["timed out", "producer", { errorMessage: "Task timed out" }, 'Function "producer" failed: Task timed out'],
  ["is another one", "producer", { statusCode: 200 }, "is not a pg-retention producer"],
  ["does not exist", "prodcuer", null, "Check the name, the region and the account"],
])("a function that %s is named as the cause", async (_, name, payload, message) => {
  answering(payload);
  await expect(remote(name).send({ command: "status" })).rejects.toThrow(message);
});

test("a run that the SDK sends twice has one key", async () => {
  answering({ ok: true, result: run(true) });
  aws.fail("Invoke", "InternalError", 1);
  await remote("producer").send({ command: "run" });
  const keys = aws.calls.map(({ input }) => input.Payload.key);
  expect(keys).toEqual([expect.any(String), keys[0]]);
});

test("a run is followed until it has finished", async () => {
  const reports = [run(false), run(true)];
  aws.lambda.functions.set("producer", async () => ({ payload: { ok: true, result: reports.shift() } }));
  expect(await remote("producer").follow(run(false))).toEqual(run(true));
});

test("following stops when asked, with the latest report", async () => {
  answering({ ok: true, result: run(false) });
  const stop = new AbortController();
  const options = { signal: stop.signal, onReport: () => stop.abort() };
  expect(await remote("producer").follow(run(false), options)).toEqual(run(false));
  expect(aws.calls).toHaveLength(1);
});

describe("requests", () => {
  const event = (detail) => ({
    id: "e1",
    "detail-type": START_DETAIL_TYPE,
    detail: { deployment: "d", ...detail },
  });

  test("an event starts a run keyed on its id", () => {
    expect(parseCommand(event({ policies: ["articles"], group: 42 }))).toEqual({
      command: "start",
      trigger: "event",
      key: "e1",
      policies: ["articles"],
      group: "42",
    });
  });

  test.each([
    ["a misspelt scope", { command: "start", gruop: "1" }, "gruop"],
    ["a null scope", { command: "start", tenant: null }, "tenant"],
    ["a number too large to be exact", { command: "start", group: 2 ** 60 }, "group"],
    ["an empty list of policies", { command: "start", policies: [] }, "policies"],
    ["an approval from an application", { command: "start", approve: true }, "approve"],
    ["an approval in an event", event({ approve: true }), "approve"],
    ["a command in an event", event({ command: "resume" }), "command"],
    ["a schedule that does not say whether it is a dry run", { command: "scheduled" }, "dryRun"],
    ["an empty event", {}, "command"],
    ["no event", null, "expected object"],
  ])("%s is refused", (_, request, cause) => {
    expect(() => parseCommand(request)).toThrow(cause);
  });
});
