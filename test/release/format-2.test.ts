import { jest } from "@jest/globals";
import { approve, check, migrate, plan, receipts, restore, resume, run, status } from "../../lib/index.ts";
import { archived, download } from "../archive/duckdb.ts";
import { useAws } from "../aws/setup.ts";
import { fixture } from "./answers.ts";
import { format2Database } from "./database.ts";
import { consumeAll, deploy } from "./lambdas.ts";

const stored = (name) => JSON.parse(fixture(`format-2/${name}.json`));
const RUNS = stored("runs");

const aws = useAws();
let db;
let media;

beforeEach(async () => {
  db = await format2Database();
  media = aws.s3.createBucket("media");
  media.put("avatars/2", "avatars/3", "avatars/4", "avatars/5", "uploads/1", "uploads/2");
});
afterEach(() => jest.restoreAllMocks());

const outcomes = ({ policies }) => policies.map(({ name, status, rows }) => [name, status, rows]);
const only = (policy) => ({ ...db.options, policies: [policy] });
const requests = async () =>
  Object.fromEntries((await receipts(db.options)).receipts.map(({ key, status }) => [key, status]));

async function expectRowsAsBefore(...tables) {
  await db.sql.begin(async (sql) => {
    await sql`set local timezone = 'UTC'`;
    for (const table of tables) {
      const rows = await sql`select t::text from ${sql(table)} t order by id`.values();
      expect({ [table]: rows.flat() }).toEqual({ [table]: stored("rows-before-undo")[table] });
    }
  });
}

async function expectHistory() {
  const report = await status(db.options);
  expect(report.policies.map(({ name, lastRun }) => [name, lastRun?.status, lastRun?.rows])).toEqual([
    ["sessions", "done", 2],
    ["invoices", "held", 0],
    ["drafts", "paused", 0],
    ["posts", "done", 2],
    ["profiles", "done", 2],
    ["readings", "done", 2],
    ["tenants", "failed", 0],
    ["audit", "failed", 2],
    ["erase-person", undefined, undefined],
    ["logs", "behind", 0],
    ["uploads", "behind", 0],
  ]);
  expect(report.policies[2].pause.reason).toBe("lawsuit");
  expect(report.policies[3].lastRun.alsoDeleted).toEqual([{ table: "comments", rows: 2 }]);
  expect(report.waitingForArchive).toMatchObject([{ policy: "audit", rows: 2, stranded: false }]);
  expect(report.openRequests).toMatchObject([{ policy: "erase-person", count: 3, held: 1 }]);

  const untimed = stored("receipts").map(({ requestedAt, completedAt, ...receipt }) => receipt);
  expect((await receipts(db.options)).receipts).toMatchObject(untimed);
}

test("status, receipts, plan and check read the database without migrating it", async () => {
  await db.sql`alter database ${db.sql(new URL(db.url).pathname.slice(1))} set default_transaction_read_only = on`;

  await expectHistory();
  expect(await check(db.options)).toMatchObject({ ok: true });
  expect((await plan(db.options)).policies.flatMap(({ errors }) => errors)).toEqual([]);
  expect(await db.column("select max(name) from retention.migrations")).toEqual(["0007-archives"]);
});

test("the history and the receipts are whole after a migration", async () => {
  await migrate({ database: db.url });

  await expectHistory();
});

test("a held run can be approved", async () => {
  expect(outcomes(await approve({ ...db.options, runId: RUNS.held }))).toEqual([["invoices", "done", 3]]);
  expect(await db.ids("invoices")).toEqual([4]);
});

test("a pause holds until it is resumed", async () => {
  expect(outcomes(await run(only("drafts")))).toEqual([["drafts", "paused", 0]]);
  await resume(only("drafts"));
  expect(outcomes(await run(only("drafts")))).toEqual([["drafts", "done", 1]]);
});

test("a restore undoes a delete with its cascade and SET NULL, and an overwrite", async () => {
  await restore({ ...db.options, runId: RUNS.undoable });

  await expectRowsAsBefore("posts", "comments", "bookmarks", "profiles");
});

test("a restore by key takes one family out of a chunk, and the rest can follow", async () => {
  await restore({ ...only("posts"), runId: RUNS.undoable, keys: [1] });
  expect(await db.ids("posts")).toEqual([1, 3]);
  await expectRowsAsBefore("comments");

  await restore({ ...only("posts"), runId: RUNS.undoable });
  await expectRowsAsBefore("posts", "comments", "bookmarks");
});

test("a partition that was set aside is attached again", async () => {
  await restore({ ...db.options, runId: RUNS.setAside });

  await expectRowsAsBefore("readings");
  expect(await db.ids("readings_2000")).toEqual([1, 2]);
});

test("undo records and set-aside partitions go once they have expired", async () => {
  await db.sql`update retention.undo_changes set expires_at = expires_at - interval '8 days'`;
  await db.sql`update retention.set_aside set expires_at = expires_at - interval '8 days'`;

  await run(only("sessions"));

  expect(await db.column("select distinct policy from retention.undo_changes")).toEqual(["audit"]);
  expect(await db.column("select to_regclass('retention.aside_1')")).toEqual([null]);
});

test("a partly deleted family can be restored", async () => {
  await restore({ ...db.options, runId: RUNS.partial });

  await expectRowsAsBefore("tenants", "photos");
});

test("a partly deleted family is finished by the next run", async () => {
  expect(outcomes(await run(only("tenants")))).toEqual([["tenants", "done", 1]]);
  expect([await db.ids("tenants"), await db.ids("photos")]).toEqual([[2], [7]]);
});

test("a partly deleted family that no longer expires is reported", async () => {
  await db.sql`update tenants set at = '3000-01-01Z'`;

  const { policies } = await run(only("tenants"));

  expect(policies[0].errors).toEqual([expect.stringContaining("partly deleted")]);
});

test("the rows that wait for the archive are written, under the name that their file was given", async () => {
  const archive = aws.s3.createBucket("archive");
  const [name] = await db.column("select name from retention.archive_files");

  expect(outcomes(await run(only("audit")))).toEqual([["audit", "done", 0]]);

  expect(archive.keys()).toEqual([`shop/${name}`]);
  const rows = await archived(`${download(archive)}/shop`, "public.audit", "concat_ws(' ', id, event)");
  expect(rows).toEqual(["2 waits", "3"]);
  expect((await status(db.options)).waitingForArchive).toBeUndefined();
});

test("a run carries out the open requests, and the held one once its hold is lifted", async () => {
  await run(only("erase-person"));
  expect(await requests()).toEqual({
    1: "complete",
    2: "held",
    3: "complete",
    4: "complete",
    99: "not-found",
  });
  expect([await db.ids("people"), await db.ids("searches")]).toEqual([
    [2, 5],
    [2, 5],
  ]);

  await db.sql`update people set on_hold = false`;
  await run(only("erase-person"));
  expect(await requests()).toMatchObject({ 2: "complete" });
  expect(media.keys()).toEqual(["avatars/5", "uploads/1", "uploads/2"]);
});

test("the queued messages are carried out, as the jobs that they were made for", async () => {
  await deploy(aws, db.url, "format-2/retention.yaml");
  for (const stream of [process.stdout, process.stderr]) jest.spyOn(stream, "write").mockReturnValue(true);
  const messages = stored("messages");
  for (const message of messages)
    await aws.sqs.call("SendMessage", "jobs", { MessageBody: JSON.stringify(message) });

  await consumeAll(aws);

  const jobs = `select status from retention.jobs where id in (${messages.map(({ job }) => job)})`;
  expect(await db.column(jobs)).toEqual(["done", "done", "done"]);
  expect(await Promise.all(["logs", "uploads", "people"].map(db.ids))).toEqual([[3], [2], [2, 3, 5]]);
  expect(media.keys()).toEqual(["avatars/2", "avatars/3", "avatars/5", "uploads/2"]);
  expect(await requests()).toMatchObject({ 4: "complete" });
});
