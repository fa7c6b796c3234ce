import { randomUUID } from "node:crypto";
import { run } from "../../lib/index.ts";
import { startAws } from "../../local/aws.ts";
import { fileOf, items, OUR_NAMES, oldItems, range, setup } from "../support/engine.ts";

let aws;
beforeEach(async () => {
  aws = await startAws();
  Object.assign(process.env, aws.env);
});
afterEach(() => aws.stop());

const callsTo = (operation) => aws.calls.filter((call) => call.operation === operation);
const removing = (deleteObjects, ...rest) => ({
  ...oldItems,
  guard: false,
  actions: [
    { deleteObjects: { bucket: "files", ...deleteObjects } },
    ...(rest.length > 0 ? rest : ["delete"]),
  ],
});

/** Each row's `key` is `k` and its id, and is in the bucket. */
async function uploads(old, young = 0, more = "", options = {}) {
  const db = await setup(
    `${items(old, young, `key text, purged timestamptz, ${OUR_NAMES}`)} update items set key = 'k' || id; ${more}`,
  );
  const bucket = aws.s3.createBucket("files", options);
  bucket.put(...new Set(await db.column("select key from items where key <> ''")));
  return { db, bucket };
}

test("objects go a thousand to a call, and rows that name none go too", async () => {
  const { db, bucket } = await uploads(
    2102,
    1,
    "update items set key = case id when 2101 then '' end where id in (2101, 2102);",
  );
  const policy = removing({ key: "key" });
  expect((await db.plan(policy)).detail).toMatchObject({
    strategy: "keys",
    resources: [{ kind: "objects", count: 2100 }],
  });
  expect(await db.run(policy)).toMatchObject({ status: "done", rows: 2102, resources: { deleted: 2100 } });
  expect([bucket.keys(), callsTo("DeleteObjects").length]).toEqual([["k2103"], 3]);
});

test("where a call half succeeds, the rows that succeeded commit", async () => {
  const { db, bucket } = await uploads(3);
  bucket.errors.set("k2", "AccessDenied");
  expect(await db.run(removing({ key: "key" }))).toMatchObject({ status: "failed", rows: 2, failed: 1 });
  expect([await db.ids("items"), bucket.keys()]).toEqual([[2], ["k2"]]);
});

test("an object that a live row names too is spared", async () => {
  const { db, bucket } = await uploads(2, 1, "update items set key = 'k1' where id = 3;");
  expect(await db.run(removing({ key: "key" }))).toMatchObject({
    rows: 2,
    resources: { deleted: 1, spared: 1 },
  });
  expect(bucket.keys()).toEqual(["k1"]);
});

test.each([["delete"], [{ set: { key: null } }], [{ set: { purged: "now()" } }]])(
  "an object that only expired rows share goes with the last of them (%j)",
  async (finisher) => {
    const { db, bucket } = await uploads(3, 0, "update items set key = 'shared';");
    expect(await db.run({ ...removing({ key: "key" }, finisher), pace: { batchSize: 1 } })).toMatchObject({
      rows: 3,
    });
    expect([bucket.keys(), callsTo("DeleteObjects").length]).toEqual([[], 1]);
  },
);

test("folder e/1/ goes without e/10/, and no folder goes that holds a live row's", async () => {
  const { db, bucket } = await uploads(
    2,
    2,
    "update items set key = (array['e/1/', 'e/2/', 'e/10/', 'e/2/kid/'])[id];",
  );
  bucket.put("e/10/a", "e/2/kid/a", ...range(1, 1200).map((n) => `e/1/${n}`));
  expect(await db.run(removing({ under: "key" }))).toMatchObject({ status: "done", rows: 2 });
  expect(bucket.keys().sort()).toEqual(["e/10/", "e/10/a", "e/2/", "e/2/kid/", "e/2/kid/a"]);
});

test.each([
  [{ under: "key" }, "e/1", /does not end in/],
  [{ under: "key" }, "/", /whole bucket/],
  [{ under: "key", prefix: "e/" }, "e/", /whole bucket or prefix/],
  [{ key: "key", prefix: "e/" }, "other/1", /outside the prefix/],
])("%j fails a row that names %s, with no call", async (objects, name, cause) => {
  const { db } = await uploads(1, 0, `update items set key = '${name}';`);
  expect(await db.run(removing(objects))).toMatchObject({
    status: "failed",
    rows: 0,
    errors: [expect.stringMatching(cause)],
  });
  expect(aws.calls).toEqual([]);
});

test("every version of a key goes, and none of its neighbour's", async () => {
  const { db, bucket } = await uploads(1, 0, "", { versioned: true });
  bucket.put("k1", "k1", "k10");
  await db.run(removing({ key: "key", versions: "all" }));
  expect(bucket.versions()).toHaveLength(1);
  expect(bucket.keys()).toEqual(["k10"]);
});

test("a row that is blocked, or cannot be deleted, keeps its object", async () => {
  const { db, bucket } = await uploads(
    3,
    0,
    `create table invoices (item int references items); insert into invoices values (1);
    create function refuse() returns trigger language plpgsql as $$ begin raise 'no'; end $$;
    create constraint trigger refuse after delete on items initially deferred
      for each row when (old.id = 2) execute function refuse();`,
  );
  expect(await db.run(removing({ key: "key" }))).toMatchObject({ rows: 1, blocked: 1, failed: 1 });
  expect(bucket.keys()).toEqual(["k1", "k2"]);
});

test.each([
  ["is restored", "update items set at = now() where id = 1", [1], ["k1", "new"]],
  ["is given another file", "update items set key = 'new' where id = 1 and key = 'k1'", [], ["k1"]],
])("a row that %s after the calls were planned is judged as it is then", async (_, change, ids, keys) => {
  const { db, bucket } = await uploads(2);
  bucket.put("new");
  let changed;
  await db.runWith(removing({ key: "key" }), () => (changed ??= db.sql.unsafe(change).execute()));
  expect([await db.ids("items"), bucket.keys()]).toEqual([ids, keys]);
});

test("the row stays locked during the call", async () => {
  const { db } = await uploads(1);
  let code;
  aws.intercept(async (_, perform) => {
    code = await db.sql`select from items for share nowait`.catch((error) => error.code);
    return perform();
  });
  await db.run(removing({ key: "key" }));
  expect(code).toBe("55P03");
});

test("faces of related rows go by their parent's collection, and one that stays holds its row back", async () => {
  const db = await setup(`${items(2, 1, "collection text")} update items set collection = 'c' || id;
    create table faces (id uuid primary key default gen_random_uuid(), item int references items on delete cascade);
    insert into faces (item) select id from items, generate_series(1, 3);`);
  for (const id of [1, 2, 3])
    aws.rekognition.createCollection(`c${id}`, await db.ids(`faces where item = ${id}`));
  aws.rekognition.associated.add((await db.ids("faces where item = 2"))[0]);
  const deleteFaces = { collection: { column: "collection" }, face: "id" };
  const result = await db.run({ ...oldItems, actions: [{ deleteFaces, related: "faces" }, "delete"] });
  expect(result).toMatchObject({ status: "failed", rows: 1, failed: 1, resources: { deleted: 5 } });
  expect([...aws.rekognition.collections.values()].map((faces) => faces.size)).toEqual([0, 1, 3]);
  expect(await db.ids("items")).toEqual([2, 3]);
});

test("one malformed face id fails only its own row", async () => {
  const faces = [randomUUID(), "not-a-face", randomUUID()];
  const db = await setup(`${items(3, 0, "face text")} update items set face = ('{${faces}}'::text[])[id];`);
  aws.rekognition.createCollection("all", [faces[0], faces[2]]);
  const policy = { ...oldItems, actions: [{ deleteFaces: { collection: "all", face: "face" } }, "delete"] };
  expect(await db.run(policy)).toMatchObject({ rows: 2, failed: 1 });
});

const collections = {
  ...oldItems,
  actions: [{ deleteCollection: "collection" }, { set: { collection: null } }],
};
const COLLECTIONS = (count) =>
  `${items(count, 0, "collection text")} update items set collection = 'c' || id;`;

test("a run in which everything was already gone warns of the region and account", async () => {
  const db = await setup(COLLECTIONS(2));
  expect(await db.run(collections)).toMatchObject({
    status: "done",
    resources: { deleted: 0, gone: 2 },
    warnings: [expect.stringContaining("region")],
  });
});

test("all workers book their calls in one line, a quota's turn apart", async () => {
  const db = await setup(COLLECTIONS(6));
  const [started] = await db.column("select clock_timestamp()::text");
  await run({
    config: fileOf(collections, { rekognition: { callsPerSecond: 10 } }),
    database: db.sql,
    workers: 6,
  });
  // Only a lower bound, which a slow machine cannot break.
  expect(callsTo("DeleteCollection").at(-1).at - Date.parse(started)).toBeGreaterThanOrEqual(500);
  expect(
    await db.count(`retention.quotas where next_at >= '${started}'::timestamptz + interval '0.6 s'`),
  ).toBe(1);
});

test("related rows that come before the call commit first, in batches, and outlast its failure", async () => {
  const db = await setup(`${COLLECTIONS(1)} create table photos (item int references items, gone timestamptz);
    insert into photos select 1 from generate_series(1, 25);`);
  aws.fail("DeleteCollection", "AccessDeniedException");
  const actions = [{ set: { gone: "now()" }, related: "photos" }, ...collections.actions];
  expect(await db.run({ ...collections, actions, pace: { batchSize: 10 } })).toMatchObject({
    status: "failed",
    rows: 0,
  });
  expect(
    await db.column("select count(*)::int from photos where gone is not null group by gone order by gone"),
  ).toEqual([10, 10, 5]);
  expect(await db.column("select collection from items")).toEqual(["c1"]);
});

test.each([{ where: "purged is null" }, { groupBy: "id" }])(
  "a row that is stamped as purged spares nothing (%j)",
  async (change) => {
    const { db, bucket } = await uploads(2, 0, "update items set key = 'shared';");
    await db.run({
      ...removing({ key: "key" }, { set: { purged: "now()" } }),
      ...change,
      pace: { batchSize: 1 },
    });
    expect(bucket.keys()).toEqual([]);
  },
);

test("a related row cannot pass to a live owner while its object is being deleted", async () => {
  const db = await setup(`${items(1, 1, "purged timestamptz")}
    create table photos (item int references items, key text); insert into photos values (1, 'k');`);
  aws.s3.createBucket("files").put("k");
  let code;
  aws.intercept(async (_, perform) => {
    code = await db.sql`select from photos for no key update nowait`.catch((error) => error.code);
    return perform();
  });
  const deleteObjects = { bucket: "files", key: "key" };
  await db.run({
    ...oldItems,
    actions: [{ deleteObjects, related: "photos" }, { set: { purged: "now()" } }],
  });
  expect(code).toBe("55P03");
});

test("a cascade within the table orphans no expired row's object", async () => {
  const { db, bucket } = await uploads(
    2,
    0,
    `alter table items add parent int references items on delete cascade;
    update items set parent = 1 where id = 2;`,
  );
  expect(await db.run(removing({ key: "key" }))).toMatchObject({ status: "done", rows: 2 });
  expect(bucket.keys()).toEqual([]);
});

test("an object that a live row names in another action's column is spared", async () => {
  const { db, bucket } = await uploads(
    1,
    1,
    "alter table items add thumb text; update items set thumb = 'k2' where id = 1;",
  );
  await db.run(removing({ key: "key" }, { deleteObjects: { bucket: "files", key: "thumb" } }, "delete"));
  expect(bucket.keys()).toEqual(["k2"]);
});

test("unlinking related rows before their objects are deleted is refused", async () => {
  const db = await setup(`${items(1)} create table photos (item int references items, key text);`);
  const actions = [
    { set: { item: null }, related: "photos" },
    { deleteObjects: { bucket: "files", key: "key" }, related: "photos" },
    "delete",
  ];
  expect(await db.run({ ...oldItems, actions })).toMatchObject({
    status: "refused",
    errors: [expect.stringContaining("Swap")],
  });
});

test("a row is acted on once where equal groups are spelt differently", async () => {
  const { db, bucket } = await uploads(
    2,
    0,
    "alter table items add price numeric; update items set price = case id when 1 then 1.0 else 1.00 end;",
  );
  expect(await db.run({ ...removing({ key: "key" }), groupBy: "price" })).toMatchObject({
    status: "done",
    rows: 2,
  });
  expect(bucket.keys()).toEqual([]);
});
