import { useAws } from "../aws/setup.ts";
import { items, oldItems, setup } from "../support/engine.ts";
import { runBeside, saying, waitingFor } from "../support/guarantees.ts";
import { until } from "../support/until.ts";

const aws = useAws();

const remove = (objects, beside = {}) => ({ deleteObjects: { bucket: "files", ...objects }, ...beside });
const removing = (...actions) => ({ ...oldItems, actions: [...actions, "delete"] });

function bucketOf(...keys) {
  const bucket = aws.s3.createBucket("files");
  bucket.put(...keys);
  return bucket;
}

/** One expired row for each of the SQL `values`. */
const naming = (type, ...values) =>
  setup(`${items(values.length, 0, `file ${type}`)}
    ${values.map((value, index) => `update items set file = ${value} where id = ${index + 1};`).join("")}`);

const PARTS =
  "create table parts (id int primary key, item int references items on delete cascade, state text, file text);";
const withParts = removing(remove({ key: "file" }), remove({ key: "file" }, { related: "parts" }));

describe("what a value names", () => {
  test("s3:// of the same bucket is a key", async () => {
    const [db, bucket] = [await naming("text", "'s3://files/a/b'"), bucketOf("a/b", "c")];
    expect(await db.run(removing(remove({ key: "file", prefix: "a/" })))).toMatchObject({
      status: "done",
      rows: 1,
    });
    expect(bucket.keys()).toEqual(["c"]);
  });

  test("s3:// of the same bucket is a folder", async () => {
    const [db, bucket] = [await naming("text", "'s3://files/a/'"), bucketOf("a/1", "ab/1")];
    expect(await db.run(removing(remove({ under: "file" })))).toMatchObject({ status: "done", rows: 1 });
    expect(bucket.keys()).toEqual(["ab/1"]);
  });

  test.each([
    ["https://static.example.org/b", /URL/],
    ["s3://files-2/b", /URL/],
    ["/b", /slash/],
  ])("%s fails its row alone, with the reason", async (value, reason) => {
    const [db, bucket] = [await naming("text", "'a'", `'${value}'`), bucketOf("a", "b")];
    expect(await db.run(removing(remove({ key: "file" })))).toMatchObject({
      status: "failed",
      rows: 1,
      errors: [saying(reason)],
    });
    expect([await db.ids("items"), bucket.keys()]).toEqual([[2], ["b"]]);
  });

  test("literal takes slashes and URLs as they stand", async () => {
    const db = await naming("text", "'/a'", "'s3://files/b'", "'https://c'");
    const bucket = bucketOf("/a", "a", "s3://files/b", "b", "https://c");
    expect(await db.run(removing(remove({ key: "file", literal: true })))).toMatchObject({
      status: "done",
      rows: 3,
    });
    expect(bucket.keys()).toEqual(["a", "b"]);
  });

  test.each([
    ["jsonb", `'{"path": "a"}'`, { sql: "file -> 'path'" }, ["b", "c"]],
    ["json", `'"a"'`, "file", ["b", "c"]],
    ["jsonb", `'["a", "s3://files/b"]'`, "file", ["c"]],
    ["text[]", "array['a', null, 'b']", "file", ["c"]],
    ["jsonb", "'null'", "file", ["a", "b", "c"]],
  ])("%s %s is read for its strings", async (type, value, key, left) => {
    const [db, bucket] = [await naming(type, value), bucketOf("a", "b", "c")];
    expect(await db.run(removing(remove({ key })))).toMatchObject({ status: "done", rows: 1 });
    expect(bucket.keys()).toEqual(left);
  });

  test("a JSON object is no key", async () => {
    const [db, bucket] = [await naming("jsonb", `'{"path": "a"}'`), bucketOf("a")];
    expect(await db.run(removing(remove({ key: "file" })))).toMatchObject({
      rows: 0,
      errors: [saying(/JSON/)],
    });
    expect(bucket.keys()).toEqual(["a"]);
  });
});

describe("what is spared", () => {
  test("a related row's object that a surviving row names in the other action's column", async () => {
    const db = await setup(`${items(1, 1, "file text")} ${PARTS}
      update items set file = 'shared' where id = 2;
      insert into parts (id, item, file) values (1, 1, 'shared'), (2, 1, 'own')`);
    const bucket = bucketOf("shared", "own");
    expect(await db.run(withParts)).toMatchObject({ status: "done", rows: 1, resources: { spared: 1 } });
    expect(bucket.keys()).toEqual(["shared"]);
  });

  test.each([
    ["text", "'a'", "'s3://files/a'"],
    ["text", "'s3://files/a'", "'a'"],
    ["text[]", "array['a']", "array['z', 's3://files/a']"],
    ["jsonb", `'"a"'`, `'["z", "a"]'`],
  ])("%s %s, where a surviving row has %s", async (type, going, staying) => {
    const [db, bucket] = [await naming(type, going, staying), bucketOf("a")];
    const policy = { ...removing(remove({ key: "file" })), keep: [{ where: "id = 2" }] };
    expect(await db.run(policy)).toMatchObject({
      status: "done",
      rows: 1,
      resources: { deleted: 0, spared: 1 },
    });
    expect(bucket.keys()).toEqual(["a"]);
  });

  const LOGOS = "create table logos (id int primary key, at timestamptz default now(), path text);";
  const logos = (objects) => ({ logos: { ...removing(remove(objects)), table: "logos" } });

  test.each([
    [{ key: "path" }, "a/1", ["a/1"]],
    [{ key: "path" }, "s3://files/a/1", ["a/1"]],
    [{ under: "path" }, "a/", ["a/1"]],
    [{ under: "path" }, "s3://files/a/", ["a/1"]],
    [{ key: "path", bucket: "elsewhere" }, "a/1", []],
  ])("beside another policy's %j with the value %s, %j stays", async (objects, path, left) => {
    const [db, bucket] = [await naming("text", "'a/1'", "'ab/1'"), bucketOf("a/1", "ab/1")];
    await db.sql.unsafe(`${LOGOS} insert into logos (id, path) values (1, '${path}')`);
    const result = await runBeside(db.sql, removing(remove({ key: "file" })), logos(objects));
    expect([result.status, result.rows, bucket.keys()]).toEqual(["done", 2, left]);
  });

  test("a folder goes but for the object that another policy's row names, even a disabled policy's", async () => {
    const [db, bucket] = [await naming("text", "'a/'"), bucketOf("a/1", "a/2")];
    await db.sql.unsafe(`${LOGOS} insert into logos (id, path) values (1, 'a/2')`);
    const disabled = { logos: { ...logos({ key: "path" }).logos, enabled: false } };
    expect(await runBeside(db.sql, removing(remove({ under: "file" })), disabled)).toMatchObject({ rows: 1 });
    expect(bucket.keys()).toEqual(["a/2"]);
  });

  test.each([
    ["is missing", ""],
    ["may not be read", LOGOS],
    [
      "has row-level security",
      `${LOGOS} alter table logos enable row level security; grant all on logos to :role;`,
    ],
  ])("where another policy's table %s, the row fails and its object stays", async (_, arrangement) => {
    const [db, bucket] = [await naming("text", "'a'"), bucketOf("a")];
    const url = await db.role(`${arrangement} grant all on items to :role`);
    expect(await runBeside(url, removing(remove({ key: "file" })), logos({ key: "path" }))).toMatchObject({
      status: "failed",
      rows: 0,
      warnings: [saying(/"logos".*cannot be read/)],
    });
    expect(bucket.keys()).toEqual(["a"]);
  });
});

describe("all of a row's resources, or none", () => {
  test("a bare name in the rule means the policy's column, though a related table has one like it", async () => {
    const db =
      await setup(`${items(1, 0, "state text default 'closed', file text")} ${PARTS} update items set file = 'a';
      insert into parts values (1, 1, 'open', 'b')`);
    const bucket = bucketOf("a", "b");
    expect(await db.run({ ...withParts, where: "state = 'closed'" })).toMatchObject({
      status: "done",
      rows: 1,
    });
    expect(bucket.keys()).toEqual([]);
  });

  test("a URL in the second action's column saves the first action's object", async () => {
    const db = await setup(`${items(1, 0, "file text default 'a'")} ${PARTS}
      insert into parts values (1, 1, null, 'https://static.example.org/b')`);
    const bucket = bucketOf("a");
    expect(await db.run(withParts)).toMatchObject({ status: "failed", rows: 0 });
    expect(bucket.keys()).toEqual(["a"]);
  });

  test("a pin that comes between two actions' calls waits, and is not acknowledged", async () => {
    const db = await setup(
      `${items(1, 0, "file text, faces text, pinned bool")} update items set file = 'a', faces = 'c'`,
    );
    const bucket = bucketOf("a");
    aws.rekognition.createCollection("c");
    let pin;
    aws.intercept(async (_, perform) => {
      const reply = await perform();
      pin ??= db.sql`update items set pinned = true`.then(({ count }) => count);
      await until(() => waitingFor(db, "transactionid"), 5_000);
      return reply;
    });
    const policy = {
      ...removing(remove({ key: "file" }), { deleteCollection: "faces" }),
      keep: [{ where: "pinned" }],
    };
    expect(await db.run(policy)).toMatchObject({ status: "done", rows: 1, resources: { deleted: 2 } });
    expect([await pin, bucket.keys(), aws.rekognition.collections.size]).toEqual([0, [], 0]);
  });
});
