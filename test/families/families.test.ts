import { writeFileSync } from "node:fs";
import { approve, check } from "../../lib/index.ts";
import { useAws } from "../aws/setup.ts";
import { createProject } from "../cli/project.ts";
import { fileOf, items, oldItems, range, setup } from "../support/engine.ts";
import {
  bucketFor,
  FILES,
  filesIn,
  OLD,
  oldTenants,
  PINNED,
  runBeside,
  saying,
  tenants,
  WITH_ALL,
} from "../support/guarantees.ts";
import { until } from "../support/until.ts";

const aws = useAws();

const CASCADING = tenants({ old: 2, onDelete: "cascade" });

describe("a table's resources", () => {
  test("go with a cascade from two tables up, but for those that a surviving row names", async () => {
    const db = await setup(
      `${CASCADING} alter table photos alter file type text[] using array[file, 'of ' || album, 'logo'];
      update photos set pinned = true where id = 8`,
      { tables: { photos: { ...FILES, ...PINNED } } },
    );
    const bucket = aws.s3.createBucket("files");
    bucket.put(...(await db.column("select distinct unnest(file) from photos")));
    expect(await db.run(oldTenants("delete"))).toMatchObject({
      ...{ status: "done", rows: 1, blocked: 1 },
      blockers: [{ table: "photos", kept: saying(/pinned/) }],
      resources: { deleted: 6, spared: 1 },
    });
    expect(bucket.keys()).toEqual(["logo", "of 0", "of 3", "of 4", "p/0", "p/5", "p/6", "p/7", "p/8"]);
  });

  test("hold back the family of which one cannot be deleted", async () => {
    const db = await setup(tenants({ old: 2 }), { tables: { photos: FILES } });
    (await bucketFor(aws, db)).errors.set("p/1", "AccessDenied");
    expect(await db.run(oldTenants(WITH_ALL))).toMatchObject({ status: "failed", rows: 1, failed: 1 });
    expect(await db.ids("photos")).toEqual(range(0, 4));
  });

  test("are what check suggests, where only another policy deletes them", async () => {
    const db = await setup(CASCADING);
    const photos = { table: "photos", where: "not pinned", actions: [...FILES.resources, "delete"] };
    const warningsWith = async (tables) => {
      const config = { tables, policies: { p: oldTenants("delete"), photos } };
      const { problems } = await check({ config, database: db.url });
      return problems.filter(({ message }) => /orphaned/.test(message)).map(({ remedy }) => remedy);
    };
    expect(await warningsWith({})).toEqual([saying(/tables:\s+photos:\s+resources:/)]);
    expect(await warningsWith({ photos: FILES })).toEqual([]);
  });
});

describe("a table's keep", () => {
  const pinning = (schema) =>
    setup(`${schema} update photos set pinned = true where id = 1`, { tables: { photos: PINNED } });

  test("binds a policy on that table", async () => {
    const db = await pinning(tenants());
    await db.run({ table: "photos", where: "id > 0", actions: ["delete"] });
    expect(await db.ids("photos")).toEqual([0, 1]);
  });

  test("is passed over by a related set", async () => {
    const db = await pinning(tenants());
    const policy = {
      table: "albums",
      where: "id = 1",
      actions: [{ set: { file: null }, related: "photos" }],
    };
    expect(await db.run(policy)).toMatchObject({ status: "done", rows: 1 });
    expect(await db.ids("photos where file is null")).toEqual([2]);
  });

  test("blocks a delete whose foreign key would set the kept row's column to null", async () => {
    const db = await pinning(tenants({ onDelete: "set null" }));
    const policy = { table: "albums", where: "id > 0", actions: ["delete"] };
    expect(await db.run(policy)).toMatchObject({ status: "done", rows: 1, blocked: 1 });
    expect(await db.ids("photos where album is null")).toEqual([3, 4]);
  });

  test.each(["restrict", "cascade"])(
    "stops a set that detaches the children, and the delete after it, under %s",
    async (onDelete) => {
      const db = await pinning(tenants({ onDelete }));
      const actions = [{ set: { album: null }, related: "photos" }, "delete"];
      expect(await db.run({ table: "albums", where: "id > 0", actions })).toMatchObject({
        ...{ status: "done", rows: 1, blocked: 1 },
      });
      expect(await db.column("select album from photos order by id")).toEqual([0, 1, 1, null, null]);
    },
  );
});

describe("belongsTo", () => {
  const REMARKS = `${items(2, 1)} create table remarks (id int primary key, kind text, about text);
    insert into remarks values (1, 'Item', '1'), (2, 'Item', '3'), (3, 'Page', '1'), (4, 'Page', '2'), (5, 'Page', 'faq');`;
  const tables = {
    remarks: { belongsTo: [{ table: "items", join: { about: "id" }, where: "kind = 'Item'" }] },
  };

  test("blocks, only by the rows that match its where", async () => {
    const db = await setup(REMARKS, { tables });
    expect(await db.run(oldItems)).toMatchObject({ rows: 1, blockers: [{ rows: 1, with: ["remarks"] }] });
    expect([await db.ids("items"), await db.count("remarks")]).toEqual([[1, 3], 5]);
  });

  test.each(["all", ["remarks"]])("is followed by with: %j, and restored", async (those) => {
    const db = await setup(REMARKS, { tables });
    const before = await db.snapshot();
    const result = await db.run({ ...oldItems, undo: "1 day", actions: [{ delete: { with: those } }] });
    expect(result).toMatchObject({ rows: 2, alsoDeleted: [{ table: "remarks", rows: 1 }] });
    expect(await db.ids("remarks")).toEqual([2, 3, 4, 5]);
    await db.restore(result.runId);
    expect(await db.snapshot()).toEqual(before);
  });

  test("is a way for related", async () => {
    const db = await setup(REMARKS, { tables });
    await db.run({ ...oldItems, keep: [{ related: "remarks" }] });
    expect(await db.ids("items")).toEqual([1, 3]);
  });
});

describe("with: all", () => {
  test("has no limit of 100 tables", async () => {
    const tables = range(1, 110).map(
      (n) => `create table t${n} (item int references items); insert into t${n} values (1), (2);`,
    );
    const db = await setup(items(1, 1) + tables.join(""));
    const { rows, alsoDeleted } = await db.run({ ...oldItems, undo: "1 day", actions: [WITH_ALL] });
    expect([rows, alsoDeleted.length, await db.column("table t110")]).toEqual([1, 110, [2]]);
  });

  test.each(["restrict", "cascade"])(
    "takes no other row of the policy's table, though a key to its family says %s",
    async (onDelete) => {
      const db = await setup(`${tenants({ old: 3 })}
        alter table tenants add logo int references photos on delete ${onDelete} deferrable;
        update tenants set logo = case id when 4 then 1 when 3 then 5 end`);
      expect(await db.run(oldTenants(WITH_ALL))).toMatchObject({ status: "done", rows: 2, blocked: 1 });
      expect([await db.ids("tenants"), await db.ids("photos")]).toEqual([[1, 4], range(0, 4)]);
    },
  );

  test("is held where a table of the family would lose too much, until that is approved", async () => {
    const db = await setup(tenants({ photos: 10 }));
    const policy = { ...oldTenants(WITH_ALL), guard: { maxRows: 10 } };
    const holds = [{ table: "photos", matched: 20, size: 21, limit: 10 }];
    expect(await db.plan(policy)).toMatchObject({ status: "held", holds });
    const held = await db.run(policy);
    expect([held, await db.count("photos")]).toMatchObject([{ status: "held", rows: 0, holds }, 21]);
    await approve({ config: fileOf(policy), database: db.sql, runId: held.runId });
    expect(await db.ids("photos")).toEqual([0]);
  });

  test("is held where a family outgrows the guard after the count", async () => {
    const db = await setup(tenants());
    let grown;
    const grow = () => (grown ??= db.sql`insert into photos select n, 1 from generate_series(10, 30) n`);
    const policy = { ...oldTenants(WITH_ALL), guard: { maxRows: 10 } };
    expect(await db.runWith(policy, grow)).toMatchObject({ status: "held", rows: 0 });
    expect(await db.count("photos")).toBe(26);
  });
});

describe("a delete of related rows", () => {
  const stamp = { set: { cleaned: "now()" } };

  test("takes their families and leaves the policy's row, whose later actions wait for a blocked one", async () => {
    const db = await setup(`${tenants({ old: 2 })}
      create table prints (photo int references photos); insert into prints values (8)`);
    const policy = oldTenants({ delete: { with: ["photos"] }, related: "albums" }, stamp);
    expect(await db.run(policy)).toMatchObject({ status: "done", rows: 1, blocked: 1 });
    expect(await db.ids("albums")).toEqual([0, 3, 4]);
    expect([await db.ids("tenants"), await db.ids("tenants where cleaned is not null")]).toEqual([
      [1, 2, 3],
      [1],
    ]);
    expect(await db.run(policy)).toMatchObject({ rows: 0 });
  });

  test("takes only those that match the where beside it, with their objects", async () => {
    const db = await setup(`${tenants()} update albums set trashed = id in (0, 2)`, {
      tables: { photos: FILES },
    });
    const bucket = await bucketFor(aws, db);
    const policy = oldTenants({ ...WITH_ALL, related: "albums", where: "trashed" });
    expect(await db.run(policy)).toMatchObject({ status: "done", rows: 1 });
    expect([await db.ids("albums"), bucket.keys()]).toEqual([
      [0, 1],
      ["p/0", "p/1", "p/2"],
    ]);
  });

  test("is refused after a set that changes which rows it takes", async () => {
    const db = await setup(`${tenants()} update albums set trashed = true, pinned = id = 1`, {
      tables: { photos: FILES },
    });
    const bucket = await bucketFor(aws, db);
    const policy = oldTenants(
      { set: { trashed: false }, related: "albums", where: "pinned" },
      { ...WITH_ALL, related: "albums", where: "trashed" },
    );
    expect(await db.run(policy)).toMatchObject({ status: "refused", errors: [saying(/"trashed"/)] });
    expect(bucket.keys()).toHaveLength(5);
  });
});

test("a child that is detached after the call keeps the object that it shares with its parent", async () => {
  const db = await setup(
    `${CASCADING} alter table albums add file text; update albums set file = 'p/1' where id = 1`,
  );
  const bucket = await bucketFor(aws, db);
  const actions = [...FILES.resources, { set: { album: null }, related: "photos" }, "delete"];
  const photos = { table: "photos", where: "not pinned", actions: [...FILES.resources, "delete"] };
  expect(
    await runBeside(db.sql, { table: "albums", where: "id = 1", overrides: ["photos"], actions }, { photos }),
  ).toMatchObject({
    rows: 1,
  });
  expect(bucket.keys()).toEqual(await filesIn(db));
});

test("children that a set detaches keep their objects, and the others lose theirs", async () => {
  const db = await setup(`${CASCADING} update albums set pinned = id = 1`, { tables: { photos: FILES } });
  const bucket = await bucketFor(aws, db);
  const policy = oldTenants({ set: { tenant: null }, related: "albums", where: "pinned" }, "delete");
  expect(await db.run(policy)).toMatchObject({ status: "done", rows: 2 });
  expect([await db.ids("photos"), bucket.keys()]).toEqual([
    [0, 1, 2],
    ["p/0", "p/1", "p/2"],
  ]);
});

describe("rows that block each other", () => {
  const chain = (old, young) => `${items(old, young, "previous int references items")}
    create index on items (previous); update items set previous = nullif(id - 1, 0); analyze;`;
  const policy = { ...oldItems, guard: false, pace: { batchSize: 100 } };

  /** The run's result, and how many statements its batches took and how many rows all its statements read. */
  async function measure(schema) {
    const db = await setup(schema);
    let statements = 0;
    const rowsRead = async () =>
      Number(
        (
          await db.column(
            "select sum(seq_tup_read + idx_tup_fetch) from pg_stat_user_tables where relname = 'items'",
          )
        )[0],
      );
    const client = db.connect({ max: 2, debug: () => statements++ });
    const result = await db.run(policy, { database: client });
    await client.end();
    // A backend reports what it has read as it ends. PostgreSQL 14 shows that a little later.
    await until(async () => (await db.count("pg_stat_activity where datname = current_database()")) <= 1);
    await until(async () => (await rowsRead()) > 0);
    return { result, statements, rowsRead: await rowsRead() };
  }

  test.each([
    ["goes in one run", 0, (rows) => ({ rows, blocked: 0 })],
    ["is found to be held by one young row", 1, (blocked) => ({ rows: 0, blocked })],
  ])("a chain %s, with work that grows as it does", async (_, young, expected) => {
    const [short, long] = [await measure(chain(400, young)), await measure(chain(1600, young))];
    expect([short.result, long.result]).toMatchObject(
      [400, 1600].map((n) => ({ status: "done", ...expected(n) })),
    );
    expect(long.statements).toBeLessThan(5 * short.statements);
    expect(long.rowsRead).toBeGreaterThan(short.rowsRead);
    expect(long.rowsRead).toBeLessThan(6 * short.rowsRead);
  });

  test("a cycle longer than a batch goes whole and comes back, and one with a kept row stays", async () => {
    const db = await setup(`${chain(10, 0)} update items set previous = id + 4 where id in (1, 6)`);
    const before = await db.snapshot();
    const result = await db.run({
      ...policy,
      keep: [{ where: "id = 8" }],
      pace: { batchSize: 2 },
      undo: "1 day",
    });
    expect([result, await db.ids("items")]).toMatchObject([
      { status: "done", rows: 5, blocked: 4 },
      range(6, 10),
    ]);
    await db.restore(result.runId);
    expect(await db.snapshot()).toEqual(before);
  });

  test("rows whose cascading children restrict each other go in one run", async () => {
    const db = await setup(`${items(12)}
      create table steps (id int primary key, item int references items on delete cascade, follows int references steps);
      insert into steps select id, id, nullif(id - 1, 0) from items`);
    expect(await db.run({ ...policy, pace: { batchSize: 5 } })).toMatchObject({ status: "done", rows: 12 });
  });
});

test.each(["on delete set null", "on delete cascade"])(
  "a scoped run is blocked where a key that says %s would change another group's row",
  async (action) => {
    const db = await setup(`create table items (id int primary key, team int, at timestamptz default ${OLD},
        copy_of int references items ${action});
      insert into items (id, team, copy_of) values (1, 1, null), (2, 1, null), (3, 2, 1)`);
    expect(await db.run({ ...oldItems, groupBy: "team" }, { group: 1 })).toMatchObject({
      rows: 1,
      blocked: 1,
    });
    expect(await db.column("select concat(id, ':', copy_of) from items order by id")).toEqual(["1:", "3:1"]);
  },
);

test.each([
  [
    "a belongsTo with no such column",
    "delete",
    "photos:\n    belongsTo:\n      - { table: tenants, join: { owner: id } }",
    /:9: .*no column "owner"/,
  ],
  [
    "resources on a table with no key",
    "delete",
    "scans:\n    resources:\n      - deleteObjects: { bucket: files, key: file }",
    /:9: .*primary key/,
  ],
  ["gradually beside a set", "{ set: { cleaned: now() }, gradually: true }", "photos: {}", /:5 .*gradually/],
  ["gradually in a set", "{ set: { cleaned: now(), gradually: true } }", "photos: {}", /:5 .*gradually/],
])("%s is refused with its line, and nothing changes", async (_, action, table, message) => {
  const { cli, config, count } = await createProject(`${CASCADING} create table scans (file text)`);
  const policy = ["policies:", "  p:", "    table: tenants", "    where: id = 1", `    actions: [${action}]`];
  writeFileSync(config, [...policy, "tables:", `  ${table}`].join("\n"));
  const { code, stdout, stderr } = await cli("run");
  expect([code, stdout + stderr]).toEqual([2, saying(message)]);
  expect([await count("photos"), await count("tenants where cleaned is null")]).toEqual([9, 3]);
});
