import { erase, restore, resume, run, status } from "../../lib/index.ts";
import { startAws } from "../../local/aws.ts";
import { items, oldItems, setup } from "../support/engine.ts";
import { FILES, saying } from "../support/guarantees.ts";
import { endUndo } from "../support/undo.ts";

let aws;
beforeAll(async () => {
  aws = await startAws();
  Object.assign(process.env, aws.env);
});
afterAll(() => aws.stop());

const TABLES = { tables: { items: FILES } };
const policy = { ...oldItems, undo: "7 days" };

async function scene() {
  const db = await setup(`${items(3, 1, "file text")} update items set file = 'f' || id`, TABLES);
  const bucket = aws.s3.createBucket("files");
  bucket.put("f1", "f2", "f3", "f4");
  const result = await db.run(policy);
  const named = (policies) => ({ config: { ...TABLES, policies }, database: db.url });
  return { ...db, bucket, result, named };
}

test("objects wait until the undo ends, and then go unless a row names them by then", async () => {
  const db = await scene();
  expect([db.result.resourcesWaiting, db.bucket.keys().length]).toEqual([3, 4]);
  expect((await status(db.named({ p: policy }))).waitingResources).toMatchObject([
    { count: 3, stranded: false },
  ]);

  await restore({ database: db.url, runId: db.result.runId, keys: [1] });
  await db.sql`update items set at = now(), file = case id when 4 then 'f2' else file end`;
  await resume(db.named({ p: policy }));
  await endUndo(db.sql);
  expect((await db.run(policy)).resources).toEqual({ deleted: 1, gone: 0, spared: 2 });
  expect(db.bucket.keys()).toEqual(["f1", "f2", "f4"]);
});

test("a renamed policy takes up what waits, and a removed one is reported", async () => {
  const db = await scene();
  await endUndo(db.sql);
  const other = { table: "items", where: "false", actions: [{ set: { at: null } }] };
  expect(await status(db.named({ other }))).toMatchObject({
    healthy: false,
    waitingResources: [{ stranded: true }],
  });
  expect((await run(db.named({ other }))).policies[0].warnings).toEqual([saying(/left 3 resources/)]);

  await run(db.named({ renamed: policy }));
  expect(db.bucket.keys()).toEqual(["f4"]);
});

test("an erasure does not wait, and leaves other people's objects waiting", async () => {
  const db = await scene();
  const { receipts } = await erase({
    ...db.named({ p: policy, e: { table: "items", onRequest: true, actions: ["delete"] } }),
    keys: [2],
  });
  expect(receipts).toMatchObject([{ status: "complete", resources: { deleted: 1 } }]);
  expect(db.bucket.keys()).toEqual(["f1", "f3", "f4"]);
});
