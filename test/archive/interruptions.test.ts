// ARCHIVE_KILLS=200 kills that many processes, each after another reply of the database.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, test } from "@jest/globals";
import { sql } from "drizzle-orm";
import { RetentionError } from "../../lib/core/errors.ts";
import { archivesOf } from "../../lib/jobs/archive/files.ts";
import { databaseOn } from "../../lib/postgres/client/database.ts";
import { startRun } from "../../lib/run/produce.ts";
import { inProcess } from "../../lib/run/worker/in-process.ts";
import { unpack } from "../../lib/saved/records.ts";
import { startAws } from "../../local/aws.ts";
import { built } from "../support/built.ts";
import { fileOf, range, setup } from "../support/engine.ts";
import { startProxy } from "../support/proxy.ts";
import { until } from "../support/until.ts";
import { archived, download, filesIn, newFolder } from "./duckdb.ts";

const KILLS = Number(process.env.ARCHIVE_KILLS ?? 3);

let aws;
let bucket;

beforeEach(async () => {
  aws = await startAws();
  Object.assign(process.env, aws.env);
  bucket = aws.s3.createBucket("vault");
});

afterEach(() => aws.stop());

const SCHEMA = `create table items (id int primary key);
  create table notes (id int primary key, item_id int references items on delete cascade);`;
const fill = (first, last) => `insert into items select generate_series(${first}, ${last});
  insert into notes select id, id from items where id >= ${first};`;
const ITEMS = `create table items (id int primary key); insert into items values (1), (2), (3)`;

const policyTo = (to = "s3://vault/db", pace = {}) => ({
  table: "items",
  where: "true",
  guard: false,
  pace,
  actions: [{ archive: { to } }, "delete"],
});
const inBucket = (table = "public.items") => archived(join(download(bucket), "db"), table);

test("every row is in one file, whichever transaction is the last that a run commits", async () => {
  const db = await setup(SCHEMA);
  const real = databaseOn(db.sql);
  const policy = policyTo("s3://vault/db", { batchSize: 1 });
  let last = 0;
  for (let [commits, isCut] = [1, true]; isCut; commits++) {
    await db.sql.unsafe(fill(last + 1, last + 2));
    last += 2;
    // Only a transaction that wrote leaves the database in a new state.
    let left = commits;
    const transaction = async (work, options) => {
      if (left <= 0) throw new RetentionError("permanent", "dead");
      const result = await real.transaction(async (tx) => {
        const done = await work(tx);
        if ((await tx.rows(sql`select where pg_current_xact_id_if_assigned() is not null`)).length > 0)
          left--;
        return done;
      }, options);
      if (left <= 0) throw new RetentionError("permanent", "dead");
      return result;
    };
    const runner = inProcess(db.engine(policy, { database: { transaction } }), { workers: 1 });
    await Promise.allSettled([startRun(runner, { trigger: "test" })]);
    isCut = left <= 0;

    expect(await db.run(policy)).toMatchObject({ status: "done" });
  }

  expect(last).toBeGreaterThan(20);
  expect([await inBucket(), await inBucket("public.notes")]).toEqual([range(1, last), range(1, last)]);
  expect(await db.count("retention.undo_changes full join retention.archive_files on false")).toBe(0);
});

test(
  "a folder holds every row once, and nothing else, after processes were killed",
  async () => {
    const [db, to, cli] = [await setup(SCHEMA), newFolder(), await built("cli")];
    const policy = policyTo(to, { batchSize: 2 });
    const config = join(newFolder(), "retention.json");
    writeFileSync(config, JSON.stringify(fileOf(policy)));
    const proxy = await startProxy(db.url);
    let last = 0;
    async function runUntil(isDue) {
      await db.sql.unsafe(fill(last + 1, last + 3));
      last += 3;
      const child = spawn(process.execPath, [cli, "run", "--config", config, "--database-url", proxy.url], {
        stdio: "ignore",
      });
      let replies = 0;
      proxy.onReply = () => (isDue(++replies) && child.kill("SIGKILL") ? "cut" : undefined);
      const [, signal] = await once(child, "exit");
      expect(await db.run(policy)).toMatchObject({ status: "done" });
      return { replies, signal };
    }

    try {
      const hasDraft = () => filesIn(to).some((name) => name.endsWith(".tmp"));
      expect(await runUntil(hasDraft)).toMatchObject({ signal: "SIGKILL" });
      const { replies } = await runUntil(() => false);
      for (const kill of range(1, KILLS)) await runUntil((reply) => reply >= (replies * kill) / (KILLS + 1));
    } finally {
      proxy.stop();
    }

    expect([await archived(to, "public.items"), await archived(to, "public.notes")]).toEqual([
      range(1, last),
      range(1, last),
    ]);
    expect(filesIn(to).filter((name) => !name.endsWith(".parquet"))).toEqual([]);
  },
  60_000 + KILLS * 5_000,
);

test("a store that refuses gets a clear error, and the same file is written later", async () => {
  const db = await setup(ITEMS);
  const heal = aws.fail("PutObject", "AccessDenied");

  expect(await db.run(policyTo())).toMatchObject({
    status: "failed",
    errors: [
      expect.stringMatching(
        /^Could not write "s3:\/\/vault\/db\/public.items\/.*parquet" \(AccessDenied\): access was denied/,
      ),
    ],
  });
  heal();
  expect(await db.run(policyTo())).toMatchObject({ status: "done", rows: 0 });

  expect(await inBucket()).toEqual([1, 2, 3]);
  expect(new Set(aws.calls.map(({ input }) => input.Key)).size).toBe(1);
});

test.each([
  [true, /BadDigest/],
  [false, /did not confirm its checksum/],
])("a damaged upload is not trusted (the store knows checksums: %s)", async (knowsChecksums, error) => {
  const db = await setup(ITEMS);
  Object.assign(aws.s3, { knowsChecksums, damage: (bytes) => bytes.subarray(1) });

  expect(await db.run(policyTo())).toMatchObject({
    status: "failed",
    errors: [expect.stringMatching(error)],
  });
  aws.s3.damage = undefined;
  await db.run(policyTo());

  expect(await inBucket()).toEqual([1, 2, 3]);
});

test("no transaction is open during an upload", async () => {
  const db = await setup(ITEMS);
  const open = [];
  aws.intercept(async (_, perform) => {
    open.push(
      await db.count("pg_stat_activity where datname = current_database() and state like 'idle in%'"),
    );
    return perform();
  });

  await db.run(policyTo());

  expect(open).toEqual([0]);
});

describe("an erasure during an upload", () => {
  const purge = (db, id) =>
    databaseOn(db.sql).transaction(async (tx) => {
      await unpack(tx, await db.ids("retention.undo_changes"));
      await tx.affect(sql`delete from retention.undo_rows where before[1] = ${id}::text`);
    });

  /** Holds back the first upload until the returned function is called. */
  function holdUpload() {
    let release;
    const released = new Promise((resolve) => (release = resolve));
    aws.intercept((call, perform) => (call === aws.calls[0] ? released.then(perform) : perform()));
    return release;
  }

  test("has the file written again without the row, and can name the archive", async () => {
    const db = await setup(ITEMS);
    const release = holdUpload();
    const running = db.run(policyTo());
    await until(() => aws.calls.length === 1);

    await purge(db, 2);
    const named = await databaseOn(db.sql).transaction((tx) =>
      archivesOf(tx, [{ schema: "public", name: "items" }]),
    );
    release();

    expect(await running).toMatchObject({ status: "done" });
    expect(await inBucket()).toEqual([1, 3]);
    expect(named).toEqual(["s3://vault/db/"]);
  });

  test("is not undone by that upload landing after another run's", async () => {
    const db = await setup(ITEMS);
    const release = holdUpload();
    const first = db.run(policyTo());
    await until(() => aws.calls.length === 1);
    await purge(db, 2);

    const second = db.run(policyTo());
    await Promise.race([second, new Promise((resolve) => setTimeout(resolve, 700))]);
    release();

    expect(await Promise.all([first, second])).toMatchObject([{ status: "done" }, { status: "done" }]);
    expect(await inBucket()).toEqual([1, 3]);
  });
});
