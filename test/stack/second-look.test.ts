import { createDatabase } from "../support/database.ts";
import { useStack } from "../support/stack.ts";
import { ageMarks, endUndo } from "../support/undo.ts";

const policies = {
  rekognition: { callsPerSecond: 500 },
  tables: {
    events: {
      resources: [{ deleteCollection: "collection" }, { deleteObjects: { bucket: "media", key: "cover" } }],
    },
  },
  policies: {
    events: { table: "events", expire: { at: "ends_at" }, undo: "7 days", actions: ["delete"] },
    covers: {
      schedule: { cron: "0 * * * *" },
      orphans: { bucket: "media", prefix: "covers/" },
      expire: { after: "1 day" },
      guard: false,
      actions: ["delete"],
    },
    collections: {
      schedule: { cron: "0 * * * *" },
      orphans: { collections: "event-" },
      expire: { after: "1 day" },
      guard: false,
      actions: ["delete"],
    },
  },
};

const scene = useStack(async () => ({
  ...(await createDatabase(
    "create table events (id int primary key, ends_at timestamptz, collection text, cover text)",
  )),
  options: { policies },
}));

const LONG_AGO = new Date("2020-01-01");
const left = () => [...scene.aws.rekognition.collections.keys(), ...scene.aws.s3.buckets.get("media").keys()];

beforeEach(async () => {
  await scene.sql`insert into events values (1, '2020-01-01', 'event-over', 'covers/over'), (2, null, 'event-live', 'covers/live')`;
  const bucket = Object.assign(scene.aws.s3.createBucket("media"), { clock: LONG_AGO });
  for (const name of ["live", "over", "stray"]) {
    scene.aws.rekognition.createCollection(`event-${name}`, [], LONG_AGO);
    bucket.put(`covers/${name}`);
  }
});

test("two schedules that fire together are two runs, each of its own policies", async () => {
  await scene.run();
  const runs =
    await scene.sql`select string_agg(policy, ' ' order by policy) from retention.run_policies group by run_id order by 1`.values();
  expect(runs.flat()).toEqual(["collections covers", "events"]);
});

test("orphans go after their wait, and a saved row's resources only when its undo has ended", async () => {
  await scene.run();
  expect(left()).toHaveLength(6);

  await ageMarks(scene.sql, "2 days");
  await scene.run(new Date(Date.now() + 1));
  expect(left()).toEqual(["event-live", "event-over", "covers/live", "covers/over"]);

  await endUndo(scene.sql);
  await scene.run(new Date(Date.now() + 2));
  expect([left(), await scene.dead()]).toEqual([["event-live", "covers/live"], []]);
});

test("a waiting deletion that keeps failing ends in the dead-letter queue, and a redrive finishes it", async () => {
  await scene.run();
  await endUndo(scene.sql);
  const allow = scene.fail("event-over", "AccessDeniedException");
  await scene.run(new Date(Date.now() + 1));
  expect(await scene.dead()).toContainEqual(expect.stringContaining('"policy":"events"'));

  allow();
  await scene.stack.redrive();
  await scene.stack.poller.drain();
  expect(left()).not.toContain("event-over");
});

test("the producer may list the stores, so that plan can audit them", async () => {
  const { payload } = await scene.stack.producer.invoke({
    command: "plan",
    policies: ["covers", "collections"],
  });
  expect(JSON.stringify(payload).match(/"unnamed":1\b/g)).toHaveLength(2);
});
