import { run } from "../../lib/index.ts";
import { items, oldItems, setup } from "../support/engine.ts";

let db;
beforeAll(async () => {
  db = await setup(
    `${items(
      2,
      0,
      `name varchar(3), pinned bool, epoch bigint, made timestamptz not null default now(), doc json,
    "Twin" int, "twIN" int, parent int references items`,
    )}
    create table marks (item int references items, other int references items, starred bool);
    create table loose (id int, kind text not null);
    create table keyless (at timestamptz, key text);
    create schema elsewhere; create table elsewhere.hidden (at timestamptz);
    create table elsewhere.items (id int, pinned bool);`,
    {},
    { migrated: false },
  );
});

const set = (values) => ({ actions: [{ set: values }] });
test.each([
  [{ table: "itmes" }, /no table "itmes"\. Did you mean "items"/],
  [{ table: "hidden" }, /Did you mean "elsewhere\.hidden"/],
  [{ age: "epohc" }, /no column "epohc"\. Did you mean "epoch"/],
  [{ age: "name" }, /not a timestamp/],
  [{ age: "epoch" }, /unit: seconds/],
  [{ age: { sql: "id" } }, /gives int4/],
  [{ groupBy: "twin" }, /could be "Twin" or "twIN"/],
  [{ groupBy: "doc" }, /cannot be grouped by/],
  [{ where: "pined" }, /does not compile.*"pined"/],
  [{ where: "id" }, /must be type boolean/],
  [{ keep: [{ related: "marks" }] }, /more than one way.*item: id.*other: id/],
  [{ keep: [{ related: "items" }] }, /more than one way/],
  [{ keep: [{ related: "loose" }] }, /no foreign key/],
  [{ keep: [{ related: "loose", join: { kind: "id" } }] }, /join does not compile/],
  [
    { keep: [{ related: "marks", join: { item: "id" }, where: "pinned" }] },
    /bare name here must be a column of "marks"/,
  ],
  [{ keep: [{ related: "elsewhere.items", join: { id: "id" }, where: "items.pinned" }] }, /either table/],
  [{ enabled: { query: "select items.pinned" } }, /does not compile/],
  [{ actions: [{ delete: { with: "loose" } }] }, /no chain of foreign keys/],
  [
    { actions: [{ copy: { into: "loose", columns: { id: "id" } } }, "delete"] },
    /"kind" of "loose" is NOT NULL/,
  ],
  [set({ made: null }), /NOT NULL/],
  [set({ made: "now()" }), /stamps only where null/],
  [set({ at: "now" }), /never be done/],
  [set({ name: "now()" }), /cannot stamp/],
  [set({ name: "too long" }), /too long/],
  [set({ epoch: "soon" }), /does not fit/],
  [set({ id: 0 }), /part of the table's key/],
  [
    { table: "keyless", actions: [{ deleteObjects: { bucket: "files", key: "key" } }, "delete"] },
    /needs a primary key/,
  ],
])("%j is refused, and leaves no trace", async (change, cause) => {
  expect(await db.run({ ...oldItems, ...change })).toMatchObject({
    status: "refused",
    errors: [expect.stringMatching(cause)],
  });
  expect([await db.count("items"), await db.count("pg_namespace where nspname = 'retention'")]).toEqual([
    2, 0,
  ]);
});

test("a policy that does not fit stops only itself", async () => {
  const own = await setup(items(2));
  const config = {
    version: 1,
    policies: { bad: { ...oldItems, age: "nope" }, good: { ...oldItems, table: "ITEMS", age: "At" } },
  };
  expect((await run({ config, database: own.sql })).policies).toMatchObject([
    { name: "bad", status: "refused" },
    { name: "good", status: "done", rows: 2 },
  ]);
});

test("a role that lacks a right is told the GRANT, which is then enough", async () => {
  const own = await setup(`${items(2)} create table marks (item int references items on delete cascade);
    create table settings as select 30 as days;`);
  const database = await own.role("");
  const after = { query: "select days from settings", unit: "days" };
  const policy = { ...oldItems, expire: { after }, keep: [{ related: "marks" }] };
  let result = await own.run(policy, { database });
  for (let round = 0; round < 2; round++) {
    await own.sql.unsafe(
      result.errors
        .join()
        .match(/GRANT .*;/g)
        .join(""),
    );
    result = await own.run(policy, { database });
  }
  expect(result).toMatchObject({ status: "done", rows: 2 });
});

test("a set compares by what the column would hold, so it finishes", async () => {
  const own = await setup(items(1, 0, "price numeric(5, 2), doc json, tags text[], code char(4)"));
  const policy = { ...oldItems, ...set({ price: "1.234", doc: '{"a":  1}', tags: "{x,y}", code: "ab" }) };
  expect([(await own.run(policy)).rows, (await own.run(policy)).rows]).toEqual([1, 0]);
});

test("a view is refused as a view", async () => {
  const db = await setup(`${items(1)} create view recent as table items`);
  expect(await db.run({ ...oldItems, table: "recent" })).toMatchObject({
    status: "refused",
    errors: [expect.stringContaining('"recent" is a view')],
  });
});
