import { describe, expect, test } from "@jest/globals";
import { pause, resume } from "../../lib/commands/pause.ts";
import { RetentionError } from "../../lib/core/errors.ts";
import { afterBatch, afterTimeout, batchRows, FIRST_SIZING } from "../../lib/engine/sizing.ts";
import { startRun, toQueue } from "../../lib/run/produce.ts";
import { report } from "../../lib/run/report.ts";
import { consume } from "../../lib/run/worker/consume.ts";
import { retryDelay } from "../../lib/run/worker/delays.ts";
import { items, oldItems, range, setup } from "../support/engine.ts";

function listQueue() {
  const messages = [];
  const queue = {
    messages,
    send: async (sent) => void messages.push(...sent),
    async drain(engine, limits = {}) {
      const outcomes = [];
      while (messages.length > 0)
        outcomes.push((await consume(engine, queue, messages.shift(), limits)).status);
      return outcomes;
    },
  };
  return queue;
}

const produce = (engine, queue, request) => startRun(toQueue(engine, queue), request);
const scheduled = { trigger: "schedule", key: "daily 2026-01-01" };
const outcomeOf = async (engine, runId) => (await report(engine.database, runId)).policies[0];

test("the producer changes no user data, and the same key is the same run", async () => {
  const db = await setup(items(3));
  const [engine, queue] = [db.engine(oldItems), listQueue()];
  const reports = await Promise.all([produce(engine, queue, scheduled), produce(engine, queue, scheduled)]);
  expect(reports[0].runId).toBe(reports[1].runId);
  expect([await db.count("items"), await db.count("retention.jobs")]).toEqual([3, 1]);
  expect(queue.messages[0]).toEqual({
    version: 1,
    run: reports[0].runId,
    policy: "p",
    job: 1,
    rows: "items, pages 0 to the end",
  });
});

test("a retry completes a fan-out that died", async () => {
  const db = await setup(items(3));
  const [engine, queue] = [db.engine(oldItems), listQueue()];
  const broken = { send: () => Promise.reject(new RetentionError("transient", "SQS is away")) };
  await expect(produce(engine, broken, scheduled)).rejects.toThrow("SQS is away");
  const { runId } = await produce(engine, queue, scheduled);
  await queue.drain(engine);
  expect(await outcomeOf(engine, runId)).toMatchObject({ status: "done", rows: 3, finished: true });
});

test("a run left by a dead worker does not block the next", async () => {
  const db = await setup(items(3));
  await produce(db.engine(oldItems), listQueue(), scheduled);
  expect(await db.run(oldItems)).toMatchObject({ status: "done", rows: 3 });
});

test("jobs queued before a pause change nothing", async () => {
  const db = await setup(items(3));
  const [engine, queue] = [db.engine(oldItems), listQueue()];
  const { runId } = await produce(engine, queue, scheduled);
  await pause(engine);
  expect(await queue.drain(engine)).toEqual(["skipped"]);
  expect(await outcomeOf(engine, runId)).toMatchObject({ status: "paused", rows: 0 });
  expect(await resume(engine, ["p"])).toEqual({ paused: [] });
  expect(await db.run(oldItems)).toMatchObject({ rows: 3 });
});

test.each([
  ["narrowed", { where: "id = 1" }, { status: "done", rows: 1 }],
  ["widened past the guard", { expire: { after: "1 hour" } }, { status: "held", rows: 0 }],
  ["switched off", { enabled: false }, { status: "disabled", rows: 0 }],
  ["broken", { age: "nope" }, { status: "failed", rows: 0 }],
])("a job whose policy has been %s runs as it is now, and is guarded again", async (_, change, expected) => {
  const db = await setup(items(3, 2000));
  const queue = listQueue();
  const { runId } = await produce(db.engine(oldItems), queue, { ...scheduled, approve: true });
  const engine = db.engine({ ...oldItems, ...change });
  await queue.drain(engine);
  expect(await outcomeOf(engine, runId)).toMatchObject({ ...expected, finished: true });
  expect(await db.count("items")).toBe(2003 - expected.rows);
});

test("a job that meets its deadline queues its rest, and one that never gets anywhere ends", async () => {
  const db = await setup(items(10));
  const queue = listQueue();
  const limits = { deadline: Infinity };
  const stop = new AbortController();
  const engine = db.engine({ ...oldItems, pace: { batchSize: 4 } }, { observe: () => stop.abort() });
  await produce(engine, queue, scheduled);
  const first = await consume(engine, queue, queue.messages.shift(), { ...limits, signal: stop.signal });
  expect(first).toEqual({ status: "continued", rows: 4 });

  const [message] = queue.messages;
  expect((await queue.drain(engine, { deadline: 0 })).slice(-2)).toEqual(["continued", "failed"]);
  expect(await consume(engine, queue, message, limits)).toEqual({ status: "done", rows: 6 });
  expect(await outcomeOf(engine, message.run)).toMatchObject({ status: "done", rows: 10 });
});

test("twin deliveries keep to the cap, and count each row once", async () => {
  const db = await setup(items(100));
  const [engine, queue] = [db.engine({ ...oldItems, pace: { batchSize: 7, rowsPerRun: 30 } }), listQueue()];
  await produce(engine, queue, scheduled);
  await Promise.all(range(1, 3).map(() => consume(engine, queue, queue.messages[0], {})));
  await queue.drain(engine);
  expect(await db.count("items")).toBe(70);
  expect(await db.column("select sum(rows)::int from retention.cleanup_log")).toEqual([30]);
});

test("a batch whose room a twin has taken is rolled back, and the run still fills its cap", async () => {
  const db = await setup(items(100));
  const policy = { ...oldItems, pace: { batchSize: 7, rowsPerRun: 10 } };
  const [engine, queue] = [db.engine(policy), listQueue()];
  const { runId } = await produce(engine, queue, scheduled);
  const message = queue.messages.shift();

  // The twin finds the first batch's rows locked, takes the next seven, and stops.
  const stop = new AbortController();
  const twin = db.engine(policy, { observe: () => stop.abort() });
  async function transaction(work, options) {
    if (options?.statementTimeoutMs && !stop.signal.aborted)
      await db.sql.begin(async (application) => {
        await application`select from items where id <= 7 for update`;
        await consume(twin, listQueue(), message, { signal: stop.signal });
      });
    return engine.database.transaction(work, options);
  }
  const overtaken = db.engine(policy, { database: { transaction } });
  expect(await consume(overtaken, queue, message, {})).toEqual({ status: "done", rows: 0 });
  expect(await db.count("items")).toBe(93);

  await queue.drain(engine);
  expect(await db.count("items")).toBe(90);
  expect(await outcomeOf(engine, runId)).toMatchObject({ status: "behind", rows: 10, finished: true });
});

test("with a pause, one job is out at a time", async () => {
  const db = await setup(`${items(450, 0, "shelf int")} update items set shelf = id;`);
  const [engine, queue] = [db.engine({ ...oldItems, groupBy: "shelf", pace: { pause: "1ms" } }), listQueue()];
  await produce(engine, queue, scheduled);
  expect(queue.messages).toHaveLength(1);
  expect(await queue.drain(engine)).toEqual(["done", "done", "done"]);
  expect(await db.count("items")).toBe(0);
});

test("a job of another database fails for good", async () => {
  const db = await setup(items(1));
  const message = { version: 1, run: crypto.randomUUID(), policy: "p", job: 1, rows: "" };
  expect(await consume(db.engine(oldItems), listQueue(), message, {})).toMatchObject({
    error: { kind: "permanent" },
  });
});

test("retries follow the table", () => {
  const delays = (kind, random) => range(1, 4).map((attempt) => retryDelay(kind, attempt, () => random));
  expect(delays("transient", 0)).toEqual([2, 4, 8, 1]);
  expect(delays("throttled", 0)).toEqual([60, 120, 240, 1]);
  expect(delays("throttled", 1)).toEqual([75, 150, 300, 1]);
  expect(delays("permanent", 0)).toEqual([1, 1, 1, 1]);
});

describe("batch size", () => {
  const settled = (cost) =>
    range(1, 30).reduce((sizing) => afterBatch(sizing, sizing.rows, cost(sizing.rows)), FIRST_SIZING);

  test("follows what a row costs", () => {
    expect(settled((rows) => rows * 0.01).rows / settled((rows) => rows * 0.1).rows).toBeCloseTo(10);
  });

  test("does not collapse under a cost that no row causes", () => {
    expect(settled((rows) => 300 + rows * 0.01).rows).toBeGreaterThan(10_000);
  });

  test.each([0, 0.05, 0.5])("holds where batches are quick and a share of %f of them is filled", (share) => {
    const next = (sizing) => afterBatch(sizing, share * sizing.rows, 60);
    expect(range(1, 30).reduce(next, FIRST_SIZING).rows).toBe(FIRST_SIZING.rows);
  });

  const switchedOff = { set: { at: null }, if: { query: "select false" } };
  test.each([
    ["after a long run of live rows", "update items set at = now() where id <= 30000", {}],
    ["with an action that is switched off", "", { actions: [switchedOff, "delete"] }],
  ])("starts small %s", async (_, change, rest) => {
    const db = await setup(`${items(36_000)} ${change}; cluster items using items_pkey`);
    await db.run({ ...oldItems, guard: false, ...rest });
    const [first] = await db.column("select rows from retention.cleanup_log order by id");
    expect(Number(first)).toBeLessThan(2 * FIRST_SIZING.rows);
    expect(await db.count("items where at < now() - interval '30 days'")).toBe(0);
  });

  test("halves on a timeout, also where it is stated", () => {
    expect([batchRows(afterTimeout(FIRST_SIZING)), batchRows(afterTimeout(FIRST_SIZING), 80)]).toEqual([
      FIRST_SIZING.rows / 2,
      40,
    ]);
  });
});
