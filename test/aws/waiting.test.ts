import { afterEach, expect, jest, test } from "@jest/globals";
import { parsePolicyObject } from "../../lib/actions/index.ts";
import { startRun, toQueue } from "../../lib/run/produce.ts";
import { report } from "../../lib/run/report.ts";
import { consume } from "../../lib/run/worker/consume.ts";
import { setup } from "../support/engine.ts";
import { CLOSED, OPEN, others, passHours, patient, plain, TWO_TABLES } from "../support/production.ts";

afterEach(() => jest.restoreAllMocks());

/** A producer and a consumer with a queue between them, which delivers only when told to. */
async function queued(config, request = {}, moreSql = "") {
  const db = await setup(TWO_TABLES + moreSql);
  const engine = db.engine(plain, { file: parsePolicyObject(config) });
  const [messages, delays] = [[], []];
  const queue = {
    async send(some, delay) {
      messages.push(...some);
      if (delay) delays.push(delay);
    },
  };
  const { runId } = await startRun(toQueue(engine, queue), { trigger: "test", ...request });
  async function deliver(most = Infinity) {
    const outcomes = [];
    while (messages.length > 0 && outcomes.length < most)
      outcomes.push((await consume(engine, queue, messages.shift(), {})).status);
    return outcomes;
  }
  return {
    db,
    messages,
    delays,
    deliver,
    policies: async () => (await report(engine.database, runId)).policies,
  };
}

test.each([
  ["the window closes", OPEN, {}],
  ["its time is up", {}, { forSeconds: 600 }],
])("a job that is still queued when %s is left for the next run", async (_, schedule, request) => {
  const { db, deliver, policies } = await queued({ schedule, policies: { plain } }, request);
  passHours(2);

  expect(await deliver()).toEqual(["skipped"]);
  expect(await policies()).toMatchObject([{ status: "behind", finished: true }]);
  expect(await db.count("items")).toBe(1000);
});

test("a closed window queues nothing, unless the run ignores it, which its consumers then do too", async () => {
  const config = { schedule: CLOSED, policies: { others } };
  const [bound, free] = [await queued(config), await queued(config, { ignoreWindow: true })];

  await free.deliver();

  expect(bound.messages).toEqual([]);
  expect(await free.policies()).toMatchObject([{ status: "done", rows: 3 }]);
});

test("under a window, a policy of many jobs leaves room in the queue for the next", async () => {
  const many = { ...plain, table: "many", groupBy: "kind" };
  const { db, messages, deliver, policies } = await queued(
    { schedule: OPEN, policies: { many, others } },
    {},
    `create table many as select n as kind, now() - interval '1 year' as at from generate_series(1, 4000) n`,
  );
  const jobs = await db.count("retention.jobs where policy = 'many'");

  expect(jobs).toBeGreaterThan(17);
  expect(messages.map(({ policy }) => policy).indexOf("others")).toBe(16);
  await deliver(1);
  expect(messages).toHaveLength(17);
  passHours(2);
  await deliver();
  expect(await policies()).toMatchObject(Array(2).fill({ status: "behind", finished: true }));
});

test("waiting spends no attempt and no continuation, and backs off", async () => {
  const { db, delays, deliver, policies } = await queued(
    { policies: { patient } },
    {},
    "update load set busy = true",
  );

  expect(await deliver(25)).toEqual(Array(25).fill("continued"));
  passHours(1);
  await deliver(1);
  expect([delays[0], delays.at(-1)]).toEqual([1, 30]);
  expect(await db.sql`select continuations, failures from retention.jobs`).toEqual([
    { continuations: 0, failures: 0 },
  ]);

  await db.sql`update load set busy = false`;
  await deliver();
  expect(await policies()).toMatchObject([{ status: "done", rows: 1000 }]);
});

test("a job that has waited for a day is left for the next run", async () => {
  const { deliver, policies } = await queued({ policies: { patient } }, {}, "update load set busy = true");
  await deliver(1);
  passHours(25);

  expect(await deliver()).toEqual(["skipped"]);
  expect(await policies()).toMatchObject([{ status: "behind", finished: true, waiting: expect.any(String) }]);
});

test("the consumer that ends a policy vacuums for it", async () => {
  const { deliver, policies } = await queued({ policies: { p: { ...others, vacuum: true } } });

  await deliver();

  expect(await policies()).toMatchObject([{ status: "done", vacuumed: ["others"] }]);
});
