import { erase, run } from "../../lib/index.ts";
import { startAws } from "../../local/aws.ts";
import { items, oldItems, setup } from "../support/engine.ts";
import { endUndo } from "../support/undo.ts";

let aws;
beforeAll(async () => {
  aws = await startAws();
  Object.assign(process.env, aws.env);
});
afterAll(() => aws.stop());

const deleting = (key, more = {}) => ({ deleteObjects: { bucket: "media", key, ...more } });
const undoable = (...actions) => ({ ...oldItems, undo: "1 day", actions });

test("each waiting object is deleted on the terms of the action that marked it", async () => {
  const db = await setup(items(1, 0, "thumb text default 'x', original text default 'y'"));
  await db.sql`update items set thumb = 't/1', original = 'o/1'`;
  const bucket = aws.s3.createBucket("media");
  bucket.put("t/1", "o/1");
  const policy = undoable(
    deleting("thumb", { prefix: "t/" }),
    deleting("original", { prefix: "o/" }),
    "delete",
  );
  await db.run(policy);
  await endUndo(db.sql);
  expect([(await db.run(policy)).status, bucket.keys()]).toEqual(["done", []]);
});

test("a waiting object goes though its table has been renamed", async () => {
  const db = await setup(`${items(1, 0, "file text")} update items set file = 'a'`);
  const bucket = aws.s3.createBucket("media");
  bucket.put("a");
  await db.run(undoable(deleting("file"), "delete"));
  await db.sql`alter table items rename to images`;
  await endUndo(db.sql);
  await db.run({ ...undoable(deleting("file"), "delete"), table: "images" });
  expect(bucket.keys()).toEqual([]);
});

test("a row that an overriding policy has saved spares its object", async () => {
  const db = await setup(`${items(2, 0, "file text")} update items set file = 'a'`);
  const bucket = aws.s3.createBucket("media");
  bucket.put("a");
  const policies = {
    drafts: { ...undoable("delete"), where: "id = 1", overrides: ["files"] },
    files: { ...oldItems, actions: [deleting("file"), "delete"] },
  };
  for (const name of ["drafts", "files"])
    await run({ database: db.sql, config: { policies }, policies: [name] });
  expect([await db.count("items"), bucket.keys()]).toEqual([0, ["a"]]);
});

describe("an erasure deletes the person's waiting object", () => {
  const erasing = (key, policy) => ({
    tables: { items: { resources: [deleting(key)] } },
    policies: { policy, erase: { table: "users", onRequest: true, actions: ["delete"] } },
  });
  const SCHEMA = `create table users (id int primary key); insert into users values (1);
    ${items(1, 0, "user_id int references users on delete cascade, folder text, file text")}
    update items set user_id = 1, folder = 'f', file = 'a'`;

  test("after its column has been renamed", async () => {
    const db = await setup(SCHEMA);
    const bucket = aws.s3.createBucket("media");
    bucket.put("a");
    await run({ database: db.sql, config: erasing("file", undoable("delete")) });
    await db.sql`alter table items rename file to object_key`;
    const { receipts } = await erase({
      database: db.sql,
      config: erasing("object_key", undoable("delete")),
      keys: [1],
    });
    expect([receipts[0].status, bucket.keys()]).toEqual(["complete", []]);
  });

  test("where a set has cleared one of the columns that name it", async () => {
    const db = await setup(SCHEMA);
    const bucket = aws.s3.createBucket("media");
    bucket.put("f/a");
    const config = erasing({ sql: "folder || '/' || file" }, undoable({ set: { file: null } }));
    await run({ database: db.sql, config });
    const { receipts } = await erase({ database: db.sql, config, keys: [1] });
    expect([receipts[0].status, bucket.keys()]).toEqual(["complete", []]);
  });
});
