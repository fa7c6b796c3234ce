// One row names more objects than a transaction takes, so they are listed in the database and go a page at a time.
import { callsOf, useAws } from "../aws/setup.ts";
import { setup } from "../support/engine.ts";
import {
  bucketFor,
  FILES,
  filesIn,
  GRADUALLY,
  oldTenants,
  PINNED,
  saying,
  tenants,
  WITH_ALL,
} from "../support/guarantees.ts";

const aws = useAws();

const PHOTOS = 5_200;
const LARGE = tenants({ albums: 1, photos: PHOTOS });
const tables = { photos: { ...FILES, ...PINNED } };
const policy = oldTenants(WITH_ALL);

const keysAsked = () =>
  callsOf(aws, "DeleteObjects").flatMap(({ input }) => input.Objects.map(({ Key }) => Key));

/** A hook that acts once, between two transactions, with a key that has gone and one whose turn is still to come. */
function afterCalls(calls, bucket, act) {
  const hook = async (statement) => {
    if (
      hook.hasActed ||
      callsOf(aws, "DeleteObjects").length < calls ||
      !/^select to_json.*skip locked$/s.test(statement)
    )
      return;
    hook.hasActed = true;
    await act({ gone: keysAsked()[0], ahead: bucket.keys().findLast((key) => key.startsWith("p/")) });
  };
  return hook;
}

test("it carries on where a signal stopped it, and asks for no object twice", async () => {
  const db = await setup(LARGE, { tables });
  const bucket = await bucketFor(aws, db);
  const stop = new AbortController();
  aws.intercept((_, perform) => {
    if (callsOf(aws, "DeleteObjects").length === 2) stop.abort();
    return perform();
  });
  expect(await db.run(policy, { signal: stop.signal })).toMatchObject({
    ...{ status: "behind", rows: 0 },
    resources: { deleted: 2_000 },
  });
  expect(await db.count("photos")).toBe(PHOTOS + 1);
  expect(await db.run(policy)).toMatchObject({
    status: "done",
    rows: 1,
    resources: { deleted: PHOTOS - 2_000 },
  });
  expect([bucket.keys(), keysAsked().length]).toEqual([["p/0"], PHOTOS]);
  expect([await db.count("retention.partial_rows"), await db.count("retention.partial_resources")]).toEqual([
    0, 0,
  ]);
});

test("references that are added, changed or shared behind it are all honoured", async () => {
  const db = await setup(`${LARGE} insert into photos values (-1, 0, null, 'p/7'), (-2, 0, null, 'p/8')`, {
    tables,
  });
  const bucket = await bucketFor(aws, db);
  const hook = afterCalls(5, bucket, async ({ gone, ahead }) => {
    bucket.put("added", "changed");
    await db.sql`insert into photos values (9000, 1, null, 'added')`;
    await db.sql`update photos set file = 'changed' where file = ${gone}`;
    await db.sql`update photos set album = 0 where file = ${ahead}`;
    await db.sql`delete from photos where id = -2`;
  });
  expect(await db.runWith(policy, hook)).toMatchObject({ status: "done", rows: 1 });
  expect([await db.count("photos"), bucket.keys()]).toEqual([3, await filesIn(db)]);
});

test.each([
  ["the table's resources", tables, policy],
  [
    "a related action",
    { photos: PINNED },
    {
      table: "albums",
      where: "id = 1",
      guard: false,
      actions: [{ ...FILES.resources[0], related: "photos" }, WITH_ALL],
    },
  ],
  ["gradually", tables, oldTenants(GRADUALLY)],
])("under %s, a row that is pinned part-way keeps its object", async (_, facts, each) => {
  const db = await setup(LARGE, { tables: facts });
  const bucket = await bucketFor(aws, db);
  const hook = afterCalls(
    1,
    bucket,
    ({ ahead }) => db.sql`update photos set pinned = true where file = ${ahead}`,
  );
  expect(await db.runWith(each, hook)).toMatchObject({
    status: "failed",
    errors: [saying(/partly deleted/)],
  });
  const [pinned] = await db.column("select file from photos where pinned");
  expect(bucket.keys().filter((key) => key === pinned)).toEqual([pinned]);
});

test("a row of a few thousand objects that is held between two calls is reported too", async () => {
  const db = await setup(tenants({ albums: 1, photos: 4_001 }), { tables });
  const hook = afterCalls(1, await bucketFor(aws, db), () => db.sql`update tenants set on_hold = true`);
  expect(await db.runWith({ ...policy, keep: [{ where: "on_hold" }] }, hook)).toMatchObject({
    status: "failed",
    errors: [saying(/partly deleted/)],
    resources: { deleted: 1_000 },
  });
});

test("an action with related deletes as many, with no entry in tables", async () => {
  const db = await setup(
    `${LARGE}; alter table photos add tenant int; update photos set tenant = 1 where id > 0`,
  );
  const bucket = await bucketFor(aws, db);
  const related = { related: "photos", join: { tenant: "id" } };
  const actions = [
    { ...FILES.resources[0], ...related },
    { set: { tenant: null }, ...related },
  ];

  const result = await db.run({ ...policy, actions });

  expect(result).toMatchObject({ status: "done", rows: 1, resources: { deleted: PHOTOS } });
  expect(bucket.keys()).toEqual(["p/0"]);
});

test("a family that cannot be deleted loses no object", async () => {
  const db = await setup(
    `${LARGE} create function refuse() returns trigger language plpgsql as 'begin raise exception ''no''; end';
    create trigger refuse after delete on albums for each row execute function refuse()`,
    { tables },
  );
  await bucketFor(aws, db);
  expect([await db.run(policy), keysAsked()]).toMatchObject([{ status: "failed", rows: 0 }, []]);
});

describe("where another tenant names them all", () => {
  const TWINS = `${LARGE} insert into photos select -id, 0, null, file from photos where id > 0`;

  test("they are spared, and the row goes", async () => {
    const db = await setup(TWINS, { tables });
    await bucketFor(aws, db);
    expect(await db.run(policy)).toMatchObject({
      status: "done",
      rows: 1,
      resources: { deleted: 0, spared: PHOTOS },
    });
  });

  test("and goes at the last moment, none is orphaned", async () => {
    const db = await setup(TWINS, { tables });
    const bucket = await bucketFor(aws, db);
    let hasGone = false;
    await db.runWith(policy, async (statement) => {
      if (hasGone || !/^select to_json.*skip locked$/s.test(statement)) return;
      hasGone = (await db.count("retention.partial_resources where state = 'spared'")) === PHOTOS;
      if (hasGone) await db.sql`delete from photos where id < 0`;
    });
    expect([hasGone, await db.ids("tenants"), bucket.keys().length]).toEqual([true, [2], 1]);
  });
});

test("gradually, each batch of rows goes with its objects, and a shared one with the last that names it", async () => {
  const db = await setup(`${tenants({ photos: 40 })} update photos set file = 'p/' || id % 30`, { tables });
  const bucket = await bucketFor(aws, db);
  const missing = [];
  const hook = async (statement) => {
    if (!/from "public"."tenants" where.*skip locked$/s.test(statement)) return;
    missing.push(...(await filesIn(db)).filter((key) => !bucket.keys().includes(key)));
  };
  const result = await db.runWith({ ...oldTenants(GRADUALLY), pace: { batchSize: 20 } }, hook);
  expect([result, missing, bucket.keys()]).toMatchObject([{ status: "done", rows: 1 }, [], ["p/0"]]);
});
