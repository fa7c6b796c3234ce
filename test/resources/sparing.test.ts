import { useAws } from "../aws/setup.ts";
import { items, oldItems, setup } from "../support/engine.ts";
import { OLD, runBeside } from "../support/guarantees.ts";

const aws = useAws();

const removeFile = { deleteObjects: { bucket: "files", key: "file" } };

function bucketOf(...keys) {
  const bucket = aws.s3.createBucket("files");
  bucket.put(...keys);
  return bucket;
}

test.each([
  ["reaches by related", { table: "pages", actions: [{ ...removeFile, related: "logos" }, "delete"] }],
  ["has stamped", { table: "logos", actions: [removeFile, { set: { purged: "now()" } }] }],
])("a row that another policy %s still spares its object", async (_, other) => {
  const db = await setup(`${items(2, 0, "file text")} update items set file = 'f' || id;
    create table pages (id int primary key, at timestamptz default ${OLD}); insert into pages values (1);
    create table logos (id int primary key, page int references pages on delete cascade,
      at timestamptz default ${OLD}, purged timestamptz default now(), file text);
    insert into logos (id, page, file) values (1, 1, 'f1')`);
  const bucket = bucketOf("f1", "f2");
  const policy = { ...oldItems, actions: [removeFile, "delete"] };
  const result = await runBeside(db.sql, policy, { other: { ...oldItems, ...other } });
  expect([result.rows, bucket.keys()]).toEqual([2, ["f1"]]);
});

test.each([
  ["is kept", { keep: [{ where: "id = 3" }] }, {}],
  ["is out of scope", { groupBy: "team" }, { group: 1 }],
])("under related, a row of the policy's own table that %s keeps its object", async (_, more, scope) => {
  const db = await setup(`${items(1, 2, "parent int, team int, file text, purged timestamptz")}
    update items set parent = nullif(1, id), team = 1 + id / 3, file = 'f' || id`);
  const bucket = bucketOf("f1", "f2", "f3");
  const actions = [{ ...removeFile, related: "items", join: { parent: "id" } }, { set: { purged: "now()" } }];
  expect(await db.run({ ...oldItems, ...more, actions }, scope)).toMatchObject({ status: "done", rows: 1 });
  expect(bucket.keys()).toEqual(["f1", "f3"]);
});

test("a copy before a related set and an outside action is made once, though the call fails at first", async () => {
  const db =
    await setup(`${items(1, 0, "file text")} update items set file = 'f'; create table archive (like items);
    create table parts (item int references items on delete cascade, hidden timestamptz);
    insert into parts select 1 from generate_series(1, 5)`);
  const bucket = bucketOf("f");
  const actions = [
    { copy: { into: "archive" } },
    { set: { hidden: "now()" }, related: "parts" },
    removeFile,
    "delete",
  ];
  const policy = { ...oldItems, pace: { batchSize: 2 }, actions };
  bucket.errors.set("f", "AccessDenied");
  expect(await db.run(policy)).toMatchObject({ status: "failed", rows: 0 });
  bucket.errors.clear();
  expect(await db.run(policy)).toMatchObject({ status: "done", rows: 1 });
  expect([await db.ids("archive"), bucket.keys()]).toEqual([[1], []]);
});

test("a row that was busy is not drawn from the guard's budget again as a leftover", async () => {
  const db = await setup(`${items(3, 0, "file text")} update items set file = 'f' || id`);
  const bucket = bucketOf("f1", "f2", "f3");
  const application = await db.sql.reserve();
  await application.unsafe("begin; select from items where id = 2 for update");
  const hook = async () => {
    if (await db.count("retention.jobs where slice ? 'round'")) await application`rollback`;
  };
  const policy = { ...oldItems, guard: { maxRows: 3 }, actions: [removeFile, "delete"] };
  const result = await db.runWith(policy, hook).finally(() => application.release());
  expect([result, bucket.keys()]).toMatchObject([{ status: "done", rows: 3, holds: [] }, []]);
});
