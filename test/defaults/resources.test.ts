import { approve } from "../../lib/index.ts";
import { useAws } from "../aws/setup.ts";
import { OLD, saying } from "../support/guarantees.ts";
import { erasing, expiring, objectsAt, project, trigger } from "./support.ts";

const aws = useAws();

async function withFiles(more = "") {
  const db =
    await project(`create table ads (id int primary key, image text default 'blank.png', banner text, at timestamptz);
    insert into ads values (1, default, null, ${OLD}), (2, 'i/2', 'b/2', ${OLD}), (3, 'i/3', 'b/3', now()); ${more}`);
  const bucket = aws.s3.createBucket("files");
  for (const key of ["b/2", "b/3", "blank.png", "i/2", "i/3"]) bucket.put(key);
  return { ...db, bucket };
}

const p = expiring("ads", { actions: [objectsAt("image"), "delete"] });

test("the object that a column's default names is spared", async () => {
  const db = await withFiles();
  expect((await db.run(p)).rows).toBe(2);
  expect(db.bucket.keys()).toEqual(["b/2", "b/3", "blank.png", "i/3"]);
});

test("a set deletes what the columns that it overwrites name, and nothing else of the row's", async () => {
  const db = await withFiles();
  const top = { tables: { ads: { resources: objectsAt(["image", "banner"]) } } };

  await db.runFile({ p: expiring("ads", { actions: [{ set: { image: null } }] }) }, { top });
  expect(db.bucket.keys()).toEqual(["b/2", "b/3", "blank.png", "i/3"]);
});

test("a row fails while a table that could name its object cannot be read", async () => {
  const db = await withFiles();
  const report = await db.runFile({ p, covers: { ...p, table: "covers" } }, { policies: ["p"] });

  expect(report.p).toMatchObject({
    status: "failed",
    rows: 0,
    errors: [saying(/policy "covers".*cannot be read/)],
  });
  expect(db.bucket.keys()).toHaveLength(5);
});

const withTags = (deleted) =>
  withFiles(`create table tags (id int primary key); insert into tags select generate_series(1, 1500); analyze;
    ${trigger("after delete", "ads", `delete from tags where ${deleted}; return null;`)}`);

test("what a trigger deletes is drawn from the guard's budget before any call is made", async () => {
  const db = await withTags("true");
  const { runId, p: held } = await db.runFile({ p });

  expect(held).toMatchObject({ status: "held", rows: 0, holds: [{ table: "tags", matched: 1_500 }] });
  expect([await db.count("tags"), db.bucket.keys().length]).toEqual([1_500, 5]);
  expect((await approve(db.options({ p }, { runId }))).policies).toMatchObject([{ status: "done", rows: 2 }]);
  expect([await db.count("tags"), db.bucket.keys().length]).toEqual([0, 4]);
});

test("an approval of rows that were picked for calls stands through a later hold", async () => {
  const db = await withTags("true");
  const file = { p: { ...p, guard: { maxRows: 1 } } };
  const { runId } = await db.runFile(file);
  const approved = async () => (await approve(db.options(file, { runId }))).policies[0];

  expect([await approved(), await approved()]).toMatchObject([
    { holds: [{ table: "tags" }] },
    { status: "done", rows: 2 },
  ]);
});

test("batches that make calls share one budget for what triggers delete", async () => {
  const db = await withTags("id % 2 = old.id % 2");
  const report = await db.runFile({ p: { ...p, pace: { batchSize: 1 } } });

  expect(report.p).toMatchObject({ status: "held", rows: 1, holds: [{ table: "tags", limit: 1_000 }] });
  expect([await db.count("tags"), await db.ids("ads")]).toEqual([750, [2, 3]]);
  expect(db.bucket.keys()).toContain("i/2");
});

test("in a copy of the database, outside work is held until it is approved there once", async () => {
  const db = await withFiles(
    "create table logs (id int, at timestamptz); insert into logs values (1, '2001-01-01');",
  );
  await db.runFile({ p: { ...p, enabled: false } });
  // A copy has the original's record, and an oid of its own.
  await db.sql`update retention.databases set identity = 'the original'`;
  const file = { p, logs: expiring("logs") };

  expect((await db.plan(p)).holds).toMatchObject([{ unknownDatabase: true }]);
  const { runId, ...first } = await db.runFile(file, { approve: true });
  expect(first).toMatchObject({
    p: { status: "held", holds: [{ unknownDatabase: true }] },
    logs: { rows: 1 },
  });
  expect((await db.eraseKey({ forget: erasing("ads", objectsAt("image"), "delete") }, 3)).status).toBe(
    "incomplete",
  );
  expect(db.bucket.keys()).toHaveLength(5);

  expect((await approve(db.options(file, { runId }))).policies).toMatchObject([{ status: "done", rows: 2 }]);
  await db.sql.unsafe(`update ads set at = ${OLD}`);
  expect((await db.runFile(file)).p).toMatchObject({ status: "done", rows: 1 });
});

test("a role that may not ask for the system identifier still runs", async () => {
  const db = await withFiles("revoke execute on function pg_control_system from public;");
  expect((await db.run(p, { database: await db.role("grant all on ads to :role") })).rows).toBe(2);
});

test.each([
  ["a row", 1],
  ["a row with too many objects for one batch", 5_100],
])(
  "%s is finished once its calls have begun, though another batch has used up the budget",
  async (_, objects) => {
    const db = await project(`create table ads (id int primary key, files text[], at timestamptz);
    insert into ads values (1, array(select 'f/' || generate_series(1, ${objects})), ${OLD});
    create table tags as select generate_series(1, 600) as id; analyze;
    ${trigger("after delete", "ads", "delete from tags; return null;")}`);
    const bucket = aws.s3.createBucket("files");
    for (const key of await db.column("select unnest(files) from ads")) bucket.put(key);
    aws.intercept(async (_call, perform) => {
      await db.sql`insert into retention.budgets (run_id, policy, group_values, matched, size, allowed, spent, held)
      select id, 'p', 'table tags', 900, 1500, 1000, 900, false from retention.runs on conflict do nothing`;
      return perform();
    });

    const report = await db.runFile({ p: expiring("ads", { actions: [objectsAt("files"), "delete"] }) });
    expect([report.p.status, await db.count("ads"), bucket.keys()]).toEqual(["done", 0, []]);
    expect(await db.column("select max(spent)::int from retention.budgets")).toEqual([1_500]);
  },
);
