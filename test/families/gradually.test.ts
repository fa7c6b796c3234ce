import { createProject } from "../cli/project.ts";
import { fileOf, range, setup } from "../support/engine.ts";
import { GRADUALLY, oldTenants, PINNED, saying, tenants } from "../support/guarantees.ts";
import { until } from "../support/until.ts";

const BATCH = 20;
const gradually = (more = {}) => ({ ...oldTenants(GRADUALLY), pace: { batchSize: BATCH }, ...more });

/** Each album is too large for a batch too. */
const GIANT = tenants({ albums: 2, photos: 60 });

/** Notes each deleted row's table and transaction. */
const WATCHED = `create table seen (n serial, tbl text, id int, xid xid8 default pg_current_xact_id());
  create function see() returns trigger language plpgsql as
    'begin insert into seen (tbl, id) values (tg_table_name, old.id); return null; end';
  ${["tenants", "albums", "photos"].map((table) => `create trigger see after delete on ${table} for each row execute function see();`).join("")}`;
const largestBatch = async (db) =>
  (await db.column("select count(*)::int from seen group by xid order by 1 desc"))[0];

/** A hook that acts once, between two batches, when some of the photos have gone. */
function partWay(db, act) {
  const hook = async (statement) => {
    hook.photos ??= await db.count("photos");
    if (hook.left || !/skip locked/.test(statement) || (await db.count("photos")) === hook.photos) return;
    hook.left = await db.count("photos");
    await act();
  };
  return hook;
}

test.each(["restrict", "cascade"])(
  "under %s a giant goes in short batches, behind the small families, and comes back",
  async (onDelete) => {
    const db = await setup(`${tenants({ old: 3, albums: 2, photos: 2, onDelete })}
      insert into photos select n, 1 + n % 2 from generate_series(101, 200) n; ${WATCHED}`);
    const { seen, ...before } = await db.snapshot();
    const result = await db.run(gradually({ undo: "1 day" }), { workers: 1 });
    expect(result).toMatchObject({
      ...{ status: "done", rows: 3 },
      alsoDeleted: [
        { table: "photos", rows: 112 },
        { table: "albums", rows: 6 },
      ],
    });
    expect(await db.column("select id from seen where tbl = 'tenants' order by n")).toEqual([2, 3, 1]);
    expect(await largestBatch(db)).toBeLessThanOrEqual(BATCH + 2);
    expect(await db.restore(result.runId)).toMatchObject({ conflicts: 0 });
    expect(await db.snapshot()).toMatchObject(before);
  },
);

test("a kept row or a blocker anywhere in the family saves all of it", async () => {
  const db = await setup(
    `${tenants({ old: 2, photos: 60 })} update photos set pinned = true where id = 120;
    alter table tenants add logo int references photos; update tenants set logo = 240 where id = 3`,
    { tables: { photos: PINNED } },
  );
  expect(await db.run(gradually())).toMatchObject({ status: "done", rows: 0, blocked: 2 });
  expect(await db.count("photos")).toBe(241);
});

test("it carries on after a signal and after a lost connection, and counts each row once", async () => {
  const db = await setup(tenants({ photos: 100 }));
  const stop = new AbortController();
  const watching = until(async () => (await db.count("photos")) < 201).then(() => stop.abort());
  const slowly = gradually({ pace: { batchSize: BATCH, pause: "1s" } });
  const [stopped] = await Promise.all([db.run(slowly, { signal: stop.signal }), watching]);
  expect(stopped).toMatchObject({ status: "behind", rows: 0, errors: [] });

  const crash = partWay(
    db,
    () => db.sql`select pg_terminate_backend(pid, 5000) from pg_stat_activity
    where datname = current_database() and state = 'idle in transaction'`,
  );
  const last = await db.runWith(gradually(), crash);
  expect(crash.left).toBeGreaterThan(1);
  expect([last, await db.ids("photos")]).toMatchObject([{ status: "done", rows: 1, errors: [] }, [0]]);
  const photosOf = ({ alsoDeleted }) => alsoDeleted.find(({ table }) => table === "photos").rows;
  expect(photosOf(stopped) + photosOf(last)).toBe(200);
  expect(await db.count("retention.partial_rows")).toBe(0);
});

test("a cycle below the row goes too, in a family that has triggers", async () => {
  const db = await setup(`${tenants({ albums: 1, photos: 0 })} ${WATCHED}
    create table cards (id int primary key, tenant int references tenants on delete cascade, parent int references cards on delete cascade);
    insert into cards select n, case when n = 1 then 1 end, case when n = 1 then 60 else 1 end from generate_series(1, 60) n`);
  expect([(await db.run(gradually())).status, await db.count("cards")]).toEqual(["done", 0]);
});

test("a deadline leaves it behind, and the next run goes on", async () => {
  const db = await setup(tenants({ albums: 1, photos: 70 }));
  const slowly = gradually({ pace: { batchSize: BATCH, pause: "1s" } });
  expect(await db.run(slowly, { deadline: Date.now() + 1_500 })).toMatchObject({
    status: "behind",
    errors: [],
  });
  expect([await db.run(gradually()), await db.ids("photos")]).toMatchObject([
    { status: "done", rows: 1 },
    [0],
  ]);
});

describe("a protection that arrives part-way", () => {
  const tables = { photos: PINNED, albums: PINNED };
  const policy = gradually({ keep: [{ where: "on_hold" }], undo: "1 day" });

  test.each([
    ["the policy's row", "update tenants set on_hold = true", 60, 0],
    ["its date", "update tenants set at = now()", 60, 0],
    ["the row above the batch", "update albums set pinned = true where id = 1", 60, 0],
    ["a row whose turn is far off", "update photos set pinned = true where id = 600", 300, 500],
  ])(
    "on %s stops the rest, is reported once, and leaves it all to restore",
    async (_, write, photos, slack) => {
      const db = await setup(tenants({ photos }), { tables });
      const hook = partWay(db, () => db.sql.unsafe(write));
      const result = await db.runWith(policy, hook);
      expect(result).toMatchObject({
        status: "failed",
        rows: 0,
        errors: [saying(/id = 1 is partly deleted/)],
      });
      expect(hook.left - (await db.count("photos"))).toBeLessThanOrEqual(slack);
      expect(await db.run(policy)).toMatchObject({ status: "done", rows: 0, alsoDeleted: [] });
      expect(await db.restore(result.runId)).toMatchObject({ conflicts: 0 });
      expect(await db.ids("photos")).toEqual(range(0, 2 * photos));
    },
  );

  test("by a trigger of the delete itself fails the row, and the command exits 1", async () => {
    const { cli } = await createProject(
      `${GIANT} create function hold() returns trigger language plpgsql as
        'begin update tenants set on_hold = true; return null; end';
      create trigger hold after delete on photos execute function hold()`,
      ` ${JSON.stringify(fileOf(policy).policies)}`,
    );
    const { code, stdout, stderr } = await cli("run");
    expect([code, stdout + stderr]).toEqual([1, saying(/a trigger makes the row stop matching/)]);
  });

  test("is not itself deleted by way of another branch", async () => {
    const db = await setup(
      `${tenants({ photos: 30 })}
      create table a_stars (id serial, tenant int constraint a references tenants, photo int references photos);
      insert into a_stars (tenant) select 1 from generate_series(1, 100);
      alter table albums drop constraint albums_tenant_fkey, add foreign key (tenant) references tenants`,
      { tables: { photos: { keep: [{ related: "a_stars" }] } } },
    );
    let isStarred = false;
    await db.runWith(gradually(), async (statement) => {
      if (isStarred || !/skip locked/.test(statement)) return;
      // Its star is in the batch that is about to begin.
      await db.sql`update a_stars set photo = 60 where id = 5`;
      isStarred = true;
    });
    expect([await db.count("a_stars where photo = 60"), await db.count("photos where id = 60")]).toEqual([
      1, 1,
    ]);
  });
});

test("rows that protect another family's rows go gradually like any others", async () => {
  const db = await setup(
    `${tenants()} create table stars (id serial, tenant int references tenants, photo int references photos);
    insert into stars (tenant, photo) select 1, 0 from generate_series(1, 100); ${WATCHED}
    create trigger see after delete on stars for each row execute function see()`,
    { tables: { photos: { keep: [{ related: "stars" }] } } },
  );
  expect(await db.run(gradually())).toMatchObject({ status: "done", rows: 1 });
  expect(await largestBatch(db)).toBeLessThanOrEqual(BATCH + 2);
});

test("a row that passes to another owner part-way stays, with what hangs on it", async () => {
  const db = await setup(GIANT);
  const hook = partWay(db, () => db.sql`update albums set tenant = 2 where id = 1`);
  expect(await db.runWith(gradually(), hook)).toMatchObject({
    status: "failed",
    rows: 1,
    errors: [saying(/"albums" is partly deleted/)],
  });
  expect([await db.ids("albums"), await db.count("photos")]).toEqual([[0, 1], hook.left - 60]);
});

test("what arrives meanwhile goes too", async () => {
  const db = await setup(GIANT);
  const hook = partWay(
    db,
    () => db.sql`insert into photos select n, 1 + n % 2 from generate_series(501, 560) n`,
  );
  expect(await db.runWith(gradually(), hook)).toMatchObject({ status: "done", rows: 1 });
  expect(await db.ids("photos")).toEqual([0]);
});

test("a row of the family that stays locked makes the run behind", async () => {
  const db = await setup(GIANT);
  await db.sql.begin(async (application) => {
    await application`select from photos where id = 70 for update`;
    expect(await db.run(gradually())).toMatchObject({ status: "behind", rows: 0, errors: [] });
  });
  expect(await db.run(gradually())).toMatchObject({ status: "done", rows: 1 });
});

test("related rows go gradually, and the policy's row is counted once", async () => {
  const db = await setup(GIANT + WATCHED);
  const policy = gradually({ actions: [{ ...GRADUALLY, related: "albums" }] });
  expect(await db.run(policy)).toMatchObject({ status: "done", rows: 1 });
  expect([await db.ids("tenants"), await db.ids("albums")]).toEqual([[1, 2], [0]]);
  expect(await largestBatch(db)).toBeLessThanOrEqual(BATCH + 2);
});

describe("keys that lead back", () => {
  test("a tenant that refers to its own largest album is taken apart all the same", async () => {
    const db = await setup(`${GIANT} ${WATCHED}
      alter table tenants add main_album int references albums; update tenants set main_album = 1 where id = 1`);
    expect(await db.run(gradually())).toMatchObject({ status: "done", rows: 1 });
    expect(await largestBatch(db)).toBeLessThanOrEqual(BATCH + 2);
  });

  test.each([
    ["a chain deeper than 16 levels", "all", "nullif(id - 1, 0)"],
    ["a cycle", "all", "id % 60 + 1"],
    ["a chain that only restricts", [], "nullif(id - 1, 0)"],
    ["a cycle that only restricts", [], "id % 60 + 1"],
  ])("%s goes, and comes back", async (_, those, previous) => {
    const db = await setup(`${tenants({ albums: 1, photos: 60, onDelete: "cascade" })}
      alter table photos add previous int references photos; create index on photos (previous);
      update photos set previous = ${previous} where id > 0`);
    const before = await db.snapshot();
    const actions = [{ delete: { with: those, gradually: true } }];
    const result = await db.run(gradually({ actions, undo: "1 day" }));
    expect([result, await db.ids("photos")]).toMatchObject([{ status: "done", rows: 1 }, [0]]);
    await db.restore(result.runId);
    expect(await db.snapshot()).toEqual(before);
  });

  test("a cascade that leads back to the policy's row leaves it for last", async () => {
    const db = await setup(`${tenants({ photos: 60, onDelete: "cascade" })}
      alter table tenants add logo int references photos on delete cascade; update tenants set logo = 1 where id = 1`);
    const policy = gradually({ actions: [{ delete: { gradually: true } }] });
    expect(await db.run(policy)).toMatchObject({ status: "done", rows: 1 });
  });
});
