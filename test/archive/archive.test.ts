import { existsSync } from "node:fs";
import { join } from "node:path";
import { check, status } from "../../lib/index.ts";
import { createProject } from "../cli/project.ts";
import { fileOf, items, oldItems, range, setup } from "../support/engine.ts";
import { archived, blocked, duckdb, filesIn, newFolder, parquet } from "./duckdb.ts";

const archiving = (to, deletion = "delete", more = {}) => ({
  ...oldItems,
  guard: false,
  actions: [{ archive: { to } }, deletion],
  ...more,
});

const waiting = async (db, policy) =>
  (await status({ config: fileOf(policy), database: db.sql })).waitingForArchive;

const FAMILY = `${items(6, 2, "twice int generated always as (id * 2) stored")}
  create schema "a/b";
  create table "a/b"."Notes.*" (id int primary key, item_id int references items on delete cascade, "x.y" text);
  create table replies (id int primary key, note_id int references "a/b"."Notes.*") partition by hash (id);
  create table replies_0 partition of replies for values with (modulus 1, remainder 0);
  create table mentions (id int, item_id int references items on delete set null);
  create table unused (item_id int references items on delete cascade);
  insert into "a/b"."Notes.*" select n, 1 + n % 8, 'note' from generate_series(1, 40) n;
  insert into replies select id, id from "a/b"."Notes.*";
  insert into mentions select id, id from items;`;
const NOTES = "a%2Fb.Notes%2E%2A";
const notesOfOldItems = range(1, 40).filter((n) => 1 + (n % 8) <= 6);

test.each([
  ["whole", { with: "all" }],
  ["gradually", { with: "all", gradually: true }],
])("a family that goes %s is archived under each table's name and the day", async (_, deletion) => {
  const [db, to] = [await setup(FAMILY), newFolder()];
  const policy = archiving(to, { delete: deletion }, { pace: { batchSize: 4 } });

  expect(await db.run(policy)).toMatchObject({ status: "done", rows: 6 });

  expect(await archived(to, "public.items", "twice")).toEqual([2, 4, 6, 8, 10, 12]);
  expect(await archived(to, NOTES)).toEqual(notesOfOldItems);
  expect(new Set(await archived(to, NOTES, '"x.y"'))).toEqual(new Set(["note"]));
  expect(await archived(to, "public.replies")).toEqual(notesOfOldItems);
  const [today] = await db.column("select (now() at time zone 'UTC')::date::text");
  expect(filesIn(to).map((name) => name.replace(/[\da-f-]{36}/, "ID"))).toEqual(
    [NOTES, "public.items", "public.replies"].map(
      (table) => `${table}/archived_on=${today}/${db.name}.ID.parquet`,
    ),
  );
  expect(await db.count("retention.undo_changes")).toBe(0);
});

test("only the deletes after the archive are archived, and only where its if is on", async () => {
  const db = await setup(`${items(4, 0, "feed int generated always as (id % 2) stored")}
    create table junk (id int, item_id int references items);
    create table notes (id int, item_id int references items);
    insert into junk select id, id from items;
    insert into notes select id, id from items;`);
  const to = newFolder();
  const actions = [
    { delete: {}, related: "junk" },
    { archive: { to }, if: { query: "select items.feed = 1" } },
    { delete: {}, related: "notes" },
    "delete",
  ];

  expect(await db.run({ ...archiving(to), groupBy: "feed", actions })).toMatchObject({
    status: "done",
    rows: 4,
  });

  expect(await archived(to, "public.items")).toEqual([1, 3]);
  expect(await archived(to, "public.notes")).toEqual([1, 3]);
  expect(await archived(to, "public.junk")).toEqual([]);
});

test("rows that waited through a change of columns keep their own", async () => {
  const [db, to] = [await setup(items(2, 0, "gone text default 'old'")), newFolder()];
  await db.run(archiving(blocked()));
  await db.sql.unsafe(`alter table items drop gone, add size bigint default 7;
    insert into items values (3, '2001-01-01')`);

  expect(await db.run(archiving(to))).toMatchObject({ status: "done", rows: 1 });

  expect(await duckdb(`select id, gone, size::int from ${parquet(to, "public.items")} order by id`)).toEqual([
    [1, "old", null],
    [2, "old", null],
    [3, null, 7],
  ]);
});

test("a column that is added during a run is not lost", async () => {
  const [db, to] = [await setup(items(4)), newFolder()];
  const addColumn = async (statement) => {
    if (statement.startsWith("lock table"))
      await db.sql`alter table items add if not exists size int default 7`;
  };

  expect(await db.runWith(archiving(to), addColumn)).toMatchObject({ status: "done", rows: 4 });

  expect(await archived(to, "public.items", "size")).toEqual([7, 7, 7, 7]);
});

test("restore and expiry leave alone what waits, and undo outlives the upload", async () => {
  const [db, to] = [await setup(items(3)), newFolder()];
  const alone = await db.run(archiving(blocked()));
  await expect(db.restore(alone.runId)).rejects.toThrow(/undo/);

  await db.sql`insert into items values (4, '2001-01-01')`;
  await db.sql`update retention.runs set started_at = started_at - interval '1 year'`;
  expect(await db.run(archiving(blocked()))).toMatchObject({ status: "failed", rows: 0 });
  const both = await db.run(archiving(to, "delete", { undo: "1 day" }));

  expect(await archived(to, "public.items")).toEqual([1, 2, 3, 4]);
  expect(await db.restore(both.runId)).toMatchObject({ conflicts: 0 });
  expect(await db.ids("items")).toEqual([4]);
});

test("a run that cannot write stops soon, and the next ships large files to the new place", async () => {
  const db = await setup(
    `create table items (id int); insert into items select generate_series(1, 260000); analyze items`,
  );
  const policyTo = (to) => ({
    table: "items",
    where: "true",
    guard: false,
    pace: { batchSize: 20_000 },
    actions: [{ archive: { to } }, "delete"],
  });
  const broken = blocked();

  const failed = await db.run(policyTo(broken));

  expect(failed).toMatchObject({
    status: "failed",
    errors: [expect.stringMatching(/Could not write to the archive ".*archive": ENOTDIR/)],
  });
  expect(failed.rows).toBeLessThanOrEqual(120_000);
  expect(await waiting(db, policyTo(broken))).toMatchObject([
    { policy: "p", rows: failed.rows, stranded: false },
  ]);

  const to = newFolder();
  expect(await db.run({ ...policyTo(to), pace: {} })).toMatchObject({ status: "done" });
  const from = parquet(to, "public.items");
  expect(await duckdb(`select count(*)::int, count(distinct id)::int from ${from}`)).toEqual([
    [260_000, 260_000],
  ]);
  const small = await duckdb(`select count(*)::int from ${from} group by filename having count(*) < 100000`);
  expect(small.length).toBeLessThanOrEqual(1);
  expect(await waiting(db, policyTo(to))).toBeUndefined();
});

test("a run that meets its cap ships what it took", async () => {
  const [db, to] = [await setup(items(5)), newFolder()];

  expect(await db.run(archiving(to, "delete", { pace: { rowsPerRun: 2 } }))).toMatchObject({
    status: "behind",
  });

  expect(await archived(to, "public.items")).toEqual([1, 2]);
});

test("status shows rows that no policy will ship, and plan and check write nothing", async () => {
  const policy = (action) =>
    `\n  old:\n    table: items\n    where: "true"\n    guard: false\n    actions: [${action}delete]`;
  const to = join(newFolder(), "new");
  const project = await createProject(items(3), policy(`{ archive: { to: ${to} } }, `));
  expect((await project.cli("plan")).stdout.replace(/\s+/g, " ")).toContain("archive what is deleted to");
  expect((await project.cli("check")).code).toBe(0);
  expect(existsSync(to)).toBe(false);

  project.write(policy(`{ archive: { to: ${blocked()} } }, `));
  expect((await project.cli("run")).code).toBe(1);
  project.write(policy(""));
  await project.cli("run");

  expect((await project.cli("status", "--prometheus")).stdout).toContain(
    'pg_retention_archive_waiting_rows{policy="old"} 3\n',
  );
  const { stdout } = await project.cli("status");
  expect(stdout).toMatch(
    /An archive needs attention[\s\S]*old: 3 rows, the first deleted on \d{4}-.*\n.*stranded/,
  );
});

test.each([
  [[{ archive: { to: "a" } }, { set: { at: null } }], /no delete after it/],
  [["delete", { archive: { to: "a" } }], /comes after delete/],
  [[{ archive: { to: "a" } }, { archive: { to: "b" } }, "delete"], /second archive/],
  [[{ archive: { to: "gs://bucket/a" } }, "delete"], /must be s3:\/\/bucket\/prefix\/ or a folder/],
  [[{ archive: { to: "s3:/bucket" } }, "delete"], /must be s3:/],
  [[{ archive: { to: "s3:///a" } }, "delete"], /must name a bucket/],
  [[{ archive: { to: "s3://bucket/*/" } }, "delete"], /plain prefix/],
  [[{ archive: { to: "~/archive" } }, "delete"], /only a shell/],
  [[{ archive: { to: " " } }, "delete"], /is empty/],
  [[{ archive: { to: "bucket/a", region: "eu-west-1" } }, "delete"], /is a folder/],
  [[{ archive: { to: `$\{NO_SUCH_VARIABLE}/a` } }, "delete"], /not set/],
])("%j is refused", async (actions, message) => {
  const problems = await check({
    config: fileOf({ ...oldItems, actions }),
    database: process.env.TEST_CLUSTER_URL,
  }).then(
    (report) => report.problems,
    (error) => error.problems,
  );

  expect(problems).toMatchObject([{ message: expect.stringMatching(message) }]);
});
