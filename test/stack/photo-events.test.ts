import { json } from "../../local/aws/service.ts";
import { FINISHED, UNTOUCHED, usePhotoEvents } from "./events.ts";

const { scene, addEvent, stateOf, idOf, loggedRows } = usePhotoEvents();

const names = (prefix, count) => Array.from({ length: count }, (_, n) => `${prefix}-${n}`);
const collectionsAsked = () => scene.callsOf("DeleteCollection").map(({ input }) => input.CollectionId);
const waits = () => scene.callsOf("ChangeMessageVisibility").map(({ input }) => input.VisibilityTimeout);
const upToAQuarterOver = (seconds) => ({
  asymmetricMatch: (wait) => wait >= seconds && wait <= Math.round(seconds * 1.25),
});

test("rule 1: at 03:00 in Bangkok, an event expires if it is both old and past its date", async () => {
  await addEvent("both", { age: 31 });
  await addEvent("only-old", { age: 31, expiresIn: 1 });
  await addEvent("only-past", { age: 29 });

  await scene.run();

  expect(scene.stack.template.one("AWS::Scheduler::Schedule")).toMatchObject({
    ScheduleExpression: "cron(0 3 * * ? *)",
    ScheduleExpressionTimezone: "Asia/Bangkok",
  });
  expect(await stateOf("both")).toEqual(FINISHED);
  expect(await stateOf("only-old")).toEqual(UNTOUCHED);
  expect(await stateOf("only-past")).toEqual(UNTOUCHED);
});

test("rule 2: photos are stamped, then the collection goes, then its id", async () => {
  await addEvent("party");
  const seen = [];
  scene.intercept(async ({ operation }, perform) => {
    if (operation === "DeleteCollection") seen.push(await stateOf("party"));
    return perform();
  });

  await scene.run();

  expect(seen).toEqual([{ shown: 0, reference: true, collection: true }]);
  expect(await stateOf("party")).toEqual(FINISHED);
});

test("rule 3: events, photos, faces and stored objects stay", async () => {
  await addEvent("party");

  await scene.run();

  expect(await stateOf("party")).toEqual(FINISHED);
  expect(
    await scene.sql`select from events join photos on event_id = events.id join faces on photo_id = photos.id`,
  ).toHaveLength(2);
  expect(scene.aws.calls.filter(({ service }) => service === "s3")).toEqual([]);
});

test("rule 4: each event is one message, and gets only the steps that it lacks", async () => {
  await addEvent("all-three");
  await addEvent("collection-only", { stamped: true });
  await addEvent("photos-only", { collection: false });
  await addEvent("nothing", { stamped: true, collection: false });

  await scene.stack.fireSchedule();
  expect(await scene.queued()).toHaveLength(3);
  await scene.stack.poller.drain();

  for (const name of ["all-three", "collection-only", "photos-only", "nothing"]) {
    expect(await stateOf(name)).toEqual(FINISHED);
  }
  expect(collectionsAsked().sort()).toEqual(["all-three", "collection-only"]);
  expect(await scene.sql`select from photos where deleted_at = '2020-01-01Z'`).toHaveLength(4);
  await scene.stack.fireSchedule();
  expect(await scene.queued()).toEqual([]);
});

test("rule 5: a missing collection is a success, and an event without photos loses its own", async () => {
  await addEvent("gone");
  await addEvent("empty", { photos: 0 });
  scene.aws.rekognition.collections.delete("gone");

  await scene.run();

  expect([await stateOf("gone"), await stateOf("empty")]).toEqual([FINISHED, FINISHED]);
  expect(
    await scene.sql`select status, resources_deleted::int, resources_gone::int from retention.run_policies`,
  ).toEqual([{ status: "done", resources_deleted: 1, resources_gone: 1 }]);
});

test("rule 6: an event that is extended after it was queued is left alone", async () => {
  await addEvent("extended");
  await scene.stack.fireSchedule();
  expect(await scene.queued()).toHaveLength(1);

  await scene.sql`update events set expires_at = now() + interval '1 day' where id = ${idOf("extended")}`;
  await scene.stack.poller.drain();

  expect(await stateOf("extended")).toEqual(UNTOUCHED);
  expect(await scene.dead()).toEqual([]);
});

test("rule 7: ten events a run, and neither finished nor failing ones take the ten", async () => {
  for (const name of names("finished", 10))
    await addEvent(name, { age: 90, stamped: true, collection: false });
  for (const name of names("failing", 10)) {
    await addEvent(name, { age: 60 });
    scene.fail(name, "AccessDeniedException");
  }
  for (const name of names("waiting", 3)) await addEvent(name);

  await scene.run();
  expect([...new Set(collectionsAsked())].sort()).toEqual(names("failing", 10));
  await scene.stack.fireSchedule();
  expect((await scene.queued()).length).toBeLessThanOrEqual(10);
  await scene.stack.poller.drain();

  for (const name of names("waiting", 3)) expect(await stateOf(name)).toEqual(FINISHED);
});

describe("rule 8", () => {
  beforeEach(() => addEvent("party"));

  test.each([
    ["ThrottlingException", [60, 120, 240]],
    ["ProvisionedThroughputExceededException", [60, 120, 240]],
    ["InternalServerError", [2, 4, 8]],
  ])("%s is retried after %j seconds", async (error, seconds) => {
    scene.fail("party", error, 3);

    await scene.run();

    expect(waits()).toEqual(seconds.map(upToAQuarterOver));
    expect(await stateOf("party")).toEqual(FINISHED);
    expect(await scene.dead()).toEqual([]);
  });

  test("an unreachable database is retried with backoff", async () => {
    await scene.stack.fireSchedule();
    scene.proxy.stop();
    scene.intercept(async (_call, perform) => {
      if (waits().length === 2) await scene.proxy.resume();
      return perform();
    });

    await scene.stack.poller.drain();

    expect(waits()).toEqual([60, 120].map(upToAQuarterOver));
    expect(await stateOf("party")).toEqual(FINISHED);
  });

  test.each(["ThrottlingException", "AccessDeniedException"])(
    "a job that keeps meeting %s ends in the DLQ, and a redrive finishes it",
    async (error) => {
      scene.fail("party", error);

      await scene.run();

      expect(scene.stack.poller.deliveries.map(({ attempt }) => attempt)).toEqual([1, 2, 3, 4]);
      expect(await scene.dead()).toHaveLength(1);
      expect(await stateOf("party")).toEqual({ shown: 0, reference: true, collection: true });
      expect(await scene.sql`select status from retention.run_policies`).toEqual([{ status: "failed" }]);

      scene.heal();
      await scene.stack.redrive();
      await scene.stack.poller.drain();

      expect(await stateOf("party")).toEqual(FINISHED);
      expect(await scene.dead()).toEqual([]);
      expect(await scene.sql`select status from retention.run_policies`).toEqual([{ status: "done" }]);
    },
  );

  test("a permanent error does not wait out a backoff", async () => {
    scene.fail("party", "AccessDeniedException");

    await scene.run();

    expect(waits()).toEqual([1, 1, 1, 1]);
  });
});

describe("delivery", () => {
  test("the schedule's event and every message can arrive twice", async () => {
    // A twin that meets the first delivery's lock rightly calls the run behind. The fault tests have such twins.
    scene.stack.poller.concurrency = 1;
    for (const name of names("party", 4)) await addEvent(name);
    scene.intercept(async ({ operation }, perform) => {
      if (operation === "SendMessageBatch") await perform();
      return perform();
    });
    const time = new Date();

    await Promise.all([scene.stack.fireSchedule(time), scene.stack.fireSchedule(time)]);
    await scene.stack.poller.drain();

    expect(scene.stack.poller.deliveries.length).toBeGreaterThanOrEqual(8);
    for (const name of names("party", 4)) expect(await stateOf(name)).toEqual(FINISHED);
    expect(collectionsAsked().sort()).toEqual(names("party", 4));
    expect(await scene.sql`select status, rows::int from retention.run_policies`).toEqual([
      { status: "done", rows: 4 },
    ]);
    expect(await loggedRows()).toBe(4);
    expect(await scene.dead()).toEqual([]);
  });

  test("an entry that SQS drops inside a 200 is sent again", async () => {
    for (const name of names("party", 2)) await addEvent(name);
    const once = scene.intercept(async ({ operation, input }, perform) => {
      if (operation !== "SendMessageBatch") return perform();
      once();
      const { Id } = input.Entries.pop();
      const { Successful } = JSON.parse((await perform()).body);
      return json({ Successful, Failed: [{ Id, SenderFault: false, Code: "InternalError" }] });
    });

    await scene.run();

    expect(scene.stack.poller.deliveries).toHaveLength(2);
    for (const name of names("party", 2)) expect(await stateOf(name)).toEqual(FINISHED);
  });

  test("an unreadable message reaches the DLQ without harming its batch", async () => {
    const unreadable = ["not json", '{"version":2}'];
    for (const name of names("party", 2)) await addEvent(name);
    await scene.enqueue(unreadable[0]);
    await scene.stack.fireSchedule();
    await scene.enqueue(unreadable[1]);
    scene.stack.poller.batchSize = 10;

    await scene.stack.poller.drain();

    expect((await scene.dead()).sort()).toEqual(unreadable);
    expect(scene.stack.poller.deliveries.filter(({ body }) => !unreadable.includes(body))).toHaveLength(2);
    for (const name of names("party", 2)) expect(await stateOf(name)).toEqual(FINISHED);
  });

  // A crash inside a transaction leaves what a crash before it would, so the steps are commits and calls.
  test.each(["producer", "consumer"])("the %s can be killed after any step", async (victim) => {
    async function crashAfter(step) {
      await scene.reset();
      await addEvent("party");
      if (victim === "consumer") await scene.stack.fireSchedule();
      let steps = 0;
      const stepped = () => ++steps === step && scene.stack[victim].crash();
      scene.proxy.onReply = ({ committed }) => committed && stepped();
      scene.intercept(async ({ service }, perform) => {
        const reply = await perform();
        if (service !== "secretsmanager") await stepped();
        return reply;
      });
      if (victim === "producer") {
        await scene.stack.fireSchedule();
        scene.heal();
      }
      await scene.stack.poller.drain();
      return steps >= step;
    }

    let step = 1;
    for (; await crashAfter(step); step++) {
      expect({
        step,
        event: await stateOf("party"),
        logged: await loggedRows(),
        runs: await scene.sql`select status, rows::int from retention.run_policies`,
        dead: await scene.dead(),
      }).toEqual({ step, event: FINISHED, logged: 1, runs: [{ status: "done", rows: 1 }], dead: [] });
    }
    expect(step).toBeGreaterThan(3);
  });
});
