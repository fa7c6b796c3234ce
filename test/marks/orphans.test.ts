import { setTimeout as sleep } from "node:timers/promises";
import { jest } from "@jest/globals";
import { parsePolicyObject } from "../../lib/actions/index.ts";
import { approve, restore, resume, run } from "../../lib/index.ts";
import { AwsError } from "../../local/aws/service.ts";
import { startAws } from "../../local/aws.ts";
import { fileOf, items, oldItems, range, setup } from "../support/engine.ts";
import { saying } from "../support/guarantees.ts";
import { ageMarks } from "../support/undo.ts";

let aws;
beforeAll(async () => {
  aws = await startAws();
  Object.assign(process.env, aws.env);
});
afterAll(() => aws.stop());

const sweep = (more = {}, orphans = {}) => ({
  orphans: { bucket: "media", prefix: "up/", ...orphans },
  expire: { after: "7 days" },
  guard: false,
  actions: ["delete"],
  ...more,
});
const declaring = (more = {}) => ({
  items: { resources: [{ deleteObjects: { bucket: "media", key: "file", ...more } }] },
});
const NAMED = ["up/1", "up/2", "up/3"];

async function scene({ schema = "", tables = declaring(), keys = ["up/stray"] } = {}) {
  const db = await setup(`${items(1, 2, "file text")} update items set file = 'up/' || id; ${schema}`, {
    tables,
  });
  const bucket = Object.assign(aws.s3.createBucket("media"), { clock: new Date(2020, 0) });
  bucket.put(...NAMED, ...keys);
  async function twice(policy = sweep(), between = async () => {}) {
    const first = await db.run(policy);
    if (first.runId) await ageMarks(db.sql, "8 days");
    await between();
    return db.run(policy);
  }
  return { ...db, bucket, twice, strays: () => bucket.keys().filter((key) => !NAMED.includes(key)) };
}

test("an object goes when two runs, far enough apart, have found it unnamed", async () => {
  const db = await scene({ keys: ["up/stray", "up/folder/", "elsewhere/stray"] });
  expect([await db.run(sweep()), await db.run(sweep())]).toMatchObject([
    { status: "done", rows: 0, orphans: { listed: 5, unnamed: 1, due: 0 } },
    { rows: 0 },
  ]);
  await ageMarks(db.sql, "8 days");
  expect(await db.plan(sweep())).toMatchObject({ rows: 1, orphans: { due: 1, dueBytes: 1024 } });
  expect(await db.run(sweep())).toMatchObject({ status: "done", rows: 1 });
  expect(db.bucket.keys()).toEqual(["elsewhere/stray", ...NAMED, "up/folder/"]);
});

test("plan is an audit of both directions, and writes nothing", async () => {
  const db = await scene({
    schema: "insert into items values (9, null, 'up/lost'), (10, null, 'elsewhere/lost')",
  });
  await db.sql`drop schema retention cascade`;
  expect((await db.plan(sweep())).orphans).toMatchObject({
    unnamed: 1,
    named: 4,
    missing: 1,
    examples: { unnamed: ["up/stray"], missing: ["up/lost"] },
  });
  expect(await db.count("pg_namespace where nspname = 'retention'")).toBe(0);
});

describe("it stays", () => {
  test("if a run in between found it named", async () => {
    const db = await scene();
    await db.twice(sweep(), async () => {
      await db.sql`insert into items values (9, null, 'up/stray')`;
      await db.run(sweep());
      await db.sql`delete from items where id = 9`;
    });
    expect(db.strays()).toEqual(["up/stray"]);
  });

  test("if it has been written again, or is under a day old", async () => {
    const db = await scene();
    db.bucket.clock = undefined;
    db.bucket.put("up/new");
    await db.twice(sweep(), async () => db.bucket.put("up/stray"));
    expect(db.strays()).toEqual(["up/new", "up/stray"]);
  });

  test.each([
    ["named", (db) => db.sql`insert into items values (9, null, 'up/stray')`],
    ["written again", async (db) => db.bucket.put("up/stray")],
  ])("if it is %s after the listing, just before the call", async (_, act) => {
    const db = await scene();
    await db.run(sweep());
    await ageMarks(db.sql, "8 days");
    let acting;
    await db.runWith(sweep(), async (statement) => {
      if (!statement.includes("pg_try_advisory_xact_lock_shared")) return;
      acting ??= act(db);
      await acting;
    });
    expect([acting !== undefined, db.strays()]).toEqual([true, ["up/stray"]]);
  });

  test("if a saved row, a default, a folder, a URL or an archive has it, or match leaves it out", async () => {
    const keys = [
      "up/a b.png",
      "up/default",
      "up/dir/7/x",
      "up/public.t/archived_on=2020-01-01/d.1.parquet",
      "up/README",
    ];
    const db = await scene({
      keys: [...keys, "up/stray"],
      schema: `alter table items alter file set default 'up/default'; insert into items values (9, now(), 'https://cdn.test/up/a%20b.png?v=2');
        create table dirs (id int primary key); insert into dirs values (7)`,
      tables: {
        ...declaring({ url: "https://cdn.test/" }),
        dirs: {
          resources: [{ deleteObjects: { bucket: "media", under: { sql: "'up/dir/' || id || '/'" } } }],
        },
      },
    });
    await run({ config: fileOf({ ...oldItems, undo: "30 days" }), database: db.url });
    await db.twice(sweep({}, { match: "^up/[^A-Z]" }));
    expect(db.bucket.keys()).toEqual([...NAMED, ...keys].sort());
  });
});

describe("nothing goes", () => {
  test.each([
    ["in a database that lacks the table", { schema: "drop table items" }, /there is no table "items"/],
    [
      "where the file declares no column",
      { tables: {} },
      /no column in this file names objects in bucket "media"/,
    ],
    [
      "where rows hold URLs that nobody declared",
      { schema: "update items set file = 'https://cdn.test/' || file" },
      /neither a key nor a known URL/,
    ],
    [
      "where rows spell their paths with a slash",
      { schema: "update items set file = '/' || file" },
      /neither a key nor a known URL/,
    ],
    [
      "where a declared column is percent-encoded",
      { keys: ["up/a b"], schema: "insert into items values (9, null, 'up/a%20b')" },
      /items.file mentions/,
    ],
    [
      "where another feature's table has the key",
      { schema: "create table exports (path text); insert into exports values ('up/stray')" },
      /exports.path mentions.*unrelated: \[path\]/s,
    ],
    [
      "where a post links to it",
      {
        schema: `create table posts (body jsonb); insert into posts values ('{"a": "<img src=''//cdn/up/stray?w=1''>"}')`,
      },
      /posts.body mentions/,
    ],
    [
      "where a column has it without the prefix",
      {
        keys: ["up/3f2a9c81.png"],
        schema: "create table faces (name text); insert into faces values ('3f2a9c81.png')",
      },
      /faces.name mentions/,
    ],
  ])("%s", async (_, given, message) => {
    const db = await scene(given);
    const before = db.bucket.keys();
    expect(await db.twice()).toMatchObject({ status: "refused", errors: [saying(message)] });
    expect(db.bucket.keys()).toEqual(before);
  });

  test("where the listing fails part-way", async () => {
    const db = await scene();
    await db.run(sweep());
    await ageMarks(db.sql, "8 days");
    const list = aws.s3.read;
    aws.s3.pageSize = 2;
    const failing = jest.spyOn(aws.s3, "read").mockImplementation((request) => {
      if (request.url.searchParams.has("continuation-token")) throw new AwsError("AccessDenied");
      return list.call(aws.s3, request);
    });
    const { status } = await db.run(sweep());
    failing.mockRestore();
    aws.s3.pageSize = 1000;
    expect([status, db.strays(), await db.count("retention.marks")]).toEqual(["failed", ["up/stray"], 1]);
  });
});

test("a longer key that starts like an orphan's, or a column that is unrelated, stops nothing", async () => {
  const db = await scene({
    schema:
      "create table logs (line text); insert into logs values ('GET up/stray'); create table notes (body text); insert into notes values ('see up/stray-2 and up/stray.png')",
    tables: { ...declaring(), logs: { unrelated: "all" } },
  });
  expect(await db.twice()).toMatchObject({ status: "done", rows: 1 });
});

test("the guard holds the first deletion until it is approved, and not the next", async () => {
  const db = await scene();
  const policy = sweep({ guard: undefined });
  const { runId, status, holds } = await db.twice(policy);
  expect([status, holds, db.strays()]).toMatchObject([
    "held",
    [{ reason: saying(/never deleted any/) }],
    ["up/stray"],
  ]);
  expect(
    (await approve({ runId, config: fileOf(policy, { tables: declaring() }), database: db.url })).policies,
  ).toMatchObject([{ status: "done", rows: 1 }]);

  db.bucket.put("up/another");
  expect(await db.twice(policy)).toMatchObject({ status: "done", rows: 1 });
  db.bucket.put("up/third");
  await db.sql`insert into items select n, null, 'up/lost' || n from generate_series(10, 21) n`;
  expect(await db.twice(policy)).toMatchObject({
    status: "held",
    holds: [{ reason: saying(/12 of the 15 that rows name are missing/) }],
  });
});

test("collections are swept likewise, but for one that the file names", async () => {
  const tables = {
    items: {
      resources: [{ deleteCollection: "file" }, { deleteFaces: { collection: "ev-all", face: "file" } }],
    },
  };
  const db = await setup(`${items(1, 0, "file text")} update items set file = 'ev-1'`, {
    tables,
    rekognition: { callsPerSecond: 1000 },
  });
  for (const id of ["ev-1", "ev-2", "ev-all", "other"])
    aws.rekognition.createCollection(id, [], new Date(2020, 0));
  const policy = { ...sweep(), orphans: { collections: "ev-" } };
  await db.run(policy);
  await ageMarks(db.sql, "8 days");
  expect(await db.run(policy)).toMatchObject({ status: "done", rows: 1 });
  expect([...aws.rekognition.collections.keys()]).toEqual(["ev-1", "ev-all", "other"]);
});

test("beside writers that upload and then insert, copy references and restore, no object that a row names is ever missing", async () => {
  const db = await scene({ keys: range(10, 60).map((n) => `up/${n}`) });
  const config = {
    tables: declaring(),
    policies: {
      sweep: sweep({ expire: { after: "1 ms" } }),
      items: { ...oldItems, guard: false, undo: "1 day" },
    },
  };
  const application = db.connect();
  await db.sql`insert into items select n, '2020-01-01', 'up/' || n from generate_series(10, 40) n`;

  let isOver = false;
  const writing = (async () => {
    for (let id = 100; !isOver; id += 2) {
      db.bucket.clock = undefined;
      db.bucket.put(`up/${id}`);
      await sleep(5);
      await application`insert into items values (${id}, now(), ${`up/${id}`})`;
      await application`with moved as (delete from items where id = ${id - 90} returning file) insert into items select ${id + 1}, now(), file from moved`;
    }
  })();
  for (const _round of range(1, 3)) {
    const { runId } = await run({ config, database: db.url });
    await Promise.all([
      run({ config, database: db.url, policies: ["sweep"] }),
      restore({ runId, database: db.url }).catch(() => {}),
    ]);
    await resume({ config, database: db.url });
  }
  isOver = true;
  await writing;

  const stored = db.bucket.keys();
  expect((await db.column("select file from items")).filter((key) => !stored.includes(key))).toEqual([]);
  expect(stored).not.toContain("up/55");
});

test.each([
  [{ prefix: "" }, /orphans.prefix/],
  [{ prefix: undefined }, /needs a prefix/],
  [{ prefix: "/" }, /needs a prefix/],
  [{ match: "(" }, /not a regular expression/],
])("%j is refused", (orphans, message) => {
  expect(() => parsePolicyObject(fileOf(sweep({}, orphans)))).toThrow(message);
});
