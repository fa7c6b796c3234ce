import { isAllowed } from "../../local/stack/iam.ts";
import { nameOf } from "../../local/stack/template.ts";
import { createDatabase } from "../support/database.ts";
import { useStack } from "../support/stack.ts";

const SCHEMA = `
  create table sessions (id int primary key, expires_at timestamptz not null);
  create table albums (
    id int primary key, expires_at timestamptz not null, collection text, face text, cover text, folder text
  )`;
const expire = { at: "expires_at" };
const policies = {
  version: 1,
  rekognition: { callsPerSecond: 500 },
  policies: {
    sessions: { table: "sessions", expire, pace: { batchSize: 1, pause: "10 seconds" }, actions: ["delete"] },
    albums: {
      table: "albums",
      expire,
      actions: [
        { deleteFaces: { collection: "everyone", face: "face" } },
        { deleteCollection: { id: "collection", prefix: "album-" } },
        { deleteObjects: { bucket: "covers", key: "cover", prefix: "covers/", versions: "all" } },
        { deleteObjects: { bucket: "photos", under: "folder", prefix: "albums/" } },
        "delete",
      ],
    },
  },
};
const scene = useStack(async () => ({ ...(await createDatabase(SCHEMA)), options: { policies } }));

describe("a job that outlasts its invocations", () => {
  beforeEach(async () => {
    await scene.sql`insert into sessions select id, now() - interval '1 day' from generate_series(1, 18) as id`;
    // The consumer starts no batch in its last 45 seconds, so this is time for one batch and no pause.
    scene.stack.consumer.timeoutMs = 45_600;
    scene.aws.sqs.skipsDelays = true;
  });

  test("continues through more hops than Lambda allows by default", async () => {
    await scene.run();

    expect(Math.max(...scene.stack.poller.deliveries.map(({ hops }) => hops))).toBeGreaterThan(16);
    expect(await scene.sql`table sessions`).toEqual([]);
    expect(await scene.dead()).toEqual([]);
  });

  test("leaves the rest of its pause to the queue", async () => {
    await scene.sql`delete from sessions where id > 3`;

    await scene.run();

    const delays = scene
      .callsOf("SendMessageBatch")
      .filter(({ caller }) => caller === scene.stack.consumer.name)
      .flatMap(({ input }) => input.Entries.flatMap(({ DelaySeconds }) => DelaySeconds ?? []));
    // One after each batch but perhaps the last. An invocation that had no time for a batch owes no pause.
    expect(delays.length).toBeGreaterThanOrEqual(2);
    for (const seconds of delays) expect([8, 9, 10]).toContain(seconds);
  });

  test("would be stopped at 16 if the template did not allow loops", async () => {
    scene.stack.poller.allowsLoops = false;

    await scene.run();

    expect(scene.stack.poller.deliveries).toHaveLength(16);
    expect(await scene.sql`table sessions`).not.toEqual([]);
    expect(await scene.dead()).toHaveLength(1);
  });
});

test("the roles allow every call that the actions make, and the same call nowhere else", async () => {
  const { sql, aws, stack } = scene;
  const face = crypto.randomUUID();
  await sql`insert into albums values (1, now() - interval '1 day', 'album-1', ${face}, 'covers/1', 'albums/1/')`;
  aws.rekognition.createCollection("everyone", [face]);
  aws.rekognition.createCollection("album-1");
  const covers = aws.s3.createBucket("covers", { versioned: true });
  const photos = aws.s3.createBucket("photos");
  covers.put("covers/1", "covers/1");
  photos.put("albums/1/a", "albums/10/a");

  await scene.run();

  expect(stack.denied).toEqual([]);
  expect(await sql`table albums`).toEqual([]);
  expect([...aws.rekognition.collections]).toEqual([["everyone", new Set()]]);
  expect([covers.versions(), photos.keys()]).toEqual([[], ["albums/10/a"]]);

  const roleOf = ({ name }) =>
    stack.template.statementsOf(nameOf(stack.template.one("AWS::Lambda::Function", name).Role));
  const asked = aws.calls
    .flatMap(({ needs }) => needs)
    .filter(({ action }) => /^(s3|rekognition):/.test(action));
  const elsewhere = ({ action, resource }) => ({
    action,
    resource: resource.replace(/\/.*/, "/other"),
    context: { "s3:prefix": "other" },
  });
  expect(new Set(asked.map(({ action }) => action))).toEqual(
    new Set([
      ...["rekognition:DeleteFaces", "rekognition:DeleteCollection"],
      ...["s3:ListBucket", "s3:ListBucketVersions", "s3:DeleteObject", "s3:DeleteObjectVersion"],
    ]),
  );
  expect(asked.map(elsewhere).filter((permission) => isAllowed(roleOf(stack.consumer), permission))).toEqual(
    [],
  );
  for (const other of [stack.producer, stack.stats]) {
    expect(asked.filter((permission) => isAllowed(roleOf(other), permission))).toEqual([]);
  }
});
