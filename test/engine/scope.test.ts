import { approve } from "../../lib/index.ts";
import { fileOf, items, oldItems, range, setup } from "../support/engine.ts";
import { afterFirstBatch, saying } from "../support/guarantees.ts";

/** Ann's shop has items 1 to 3, and Bob's 4 to 6. By `shelf`, it is the other way round. */
const SHOPS = `create table shops (id int primary key, owner text, heir text);
  insert into shops values (1, 'ann', 'bob'), (2, 'bob', 'ann');
  ${items(6, 0, "shop int references shops, shelf int, body text default 'text', parent int")}
  update items set shop = (id + 2) / 3, shelf = 3 - (id + 2) / 3;`;
const byShop = {
  ...oldItems,
  groupBy: "shop",
  tenant: "select owner from shops where shops.id = items.shop",
};

describe("an approval under a changed policy", () => {
  async function approveAs(policy, scope) {
    const db = await setup(SHOPS);
    const { runId, status } = await db.run({ ...byShop, guard: { maxRows: 1 } }, scope);
    expect(status).toBe("held");
    const result = await approve({ config: fileOf(policy), database: db.sql, runId });
    return { ...result, left: await db.ids("items") };
  }

  test.each([
    ["has lost its groupBy", oldItems, { group: 1 }],
    ["groups by another column", { ...byShop, groupBy: "shelf", tenant: "select 'ann'" }, { group: 1 }],
    ["has lost its tenant", { ...oldItems, groupBy: "shop" }, { tenant: "ann" }],
    ["names other tenants", { ...byShop, tenant: byShop.tenant.replace("owner", "heir") }, { tenant: "ann" }],
  ])("is refused where the policy %s", async (_, policy, scope) => {
    expect(await approveAs(policy, scope)).toMatchObject({
      error: { kind: "refused", message: saying(/Start a new run/) },
      left: range(1, 6),
    });
  });

  test("stays in its group where only the rule has changed", async () => {
    expect(await approveAs({ ...byShop, where: "id > 1" }, { group: 1 })).toMatchObject({
      ok: true,
      left: [1, 4, 5, 6],
    });
  });
});

test.each([
  [{ group: "1" }, "update items set shop = 2 where id = 3", [3, 4, 5, 6]],
  [{ tenant: "ann" }, "update items set shop = 2 where id = 3", [3, 4, 5, 6]],
  [{ tenant: "ann" }, "update shops set owner = 'bob'", [2, 3, 4, 5, 6]],
])("a run for %j leaves what changes hands meanwhile: %s", async (scope, change, left) => {
  const db = await setup(SHOPS);
  const hook = afterFirstBatch(db, () => db.sql.unsafe(change));
  await db.runWith({ ...byShop, pace: { batchSize: 1 } }, hook, scope);
  expect([hook.hasActed, await db.ids("items")]).toEqual([true, left]);
});

test("a run for a tenant starts no further batch in a group that has changed its owner", async () => {
  const db = await setup(SHOPS);
  const hook = afterFirstBatch(db, () => db.sql`update shops set owner = 'bob'`);
  await db.runWith({ ...byShop, pace: { batchSize: 1 } }, hook, { tenant: "ann" });
  expect(await db.ids("items where id <> 2")).toEqual([3, 4, 5, 6]);
});

describe.each([{ group: 1 }, { tenant: "ann" }])("a run for %j", (scope) => {
  test("is blocked where its cascade would take another's row", async () => {
    const db =
      await setup(`${SHOPS} alter table items add foreign key (parent) references items on delete cascade;
      update items set parent = case id when 4 then 1 when 3 then 2 end`);
    expect(await db.plan(byShop, scope)).toMatchObject({ rows: 2, blocked: 1 });
    expect(await db.run(byShop, scope)).toMatchObject({ status: "done", blocked: 1 });
    expect(await db.ids("items")).toEqual([1, 4, 5, 6]);
  });

  test("writes no row of another's by a related set", async () => {
    const db = await setup(`${SHOPS} update items set parent = 1`);
    const actions = [{ set: { body: null }, related: "items", join: { parent: "parent" } }];
    expect(await db.run({ ...byShop, actions }, scope)).toMatchObject({ status: "done" });
    expect(await db.ids("items where body is not null")).toEqual([4, 5, 6]);
  });
});

test.each([{ where: "id = 2" }, { related: "stars" }])(
  "a related set on the policy's own table does not write a row kept by %j",
  async (keep) => {
    const db = await setup(
      `${SHOPS} create table stars (item int references items); insert into stars values (2)`,
    );
    const actions = [{ set: { body: null }, related: "items", join: { shop: "shop" } }];
    const policy = { ...oldItems, keep: [keep], actions };
    expect(await db.run(policy)).toMatchObject({ status: "done" });
    expect(await db.ids("items where body is not null")).toEqual([2]);
    expect(await db.run(policy)).toMatchObject({ status: "done", rows: 0 });
  },
);

describe("a group value of 4 kB", () => {
  const policy = { ...oldItems, groupBy: "topic", guard: { maxRows: 2, per: "group" } };
  // Digests, so that PostgreSQL cannot compress the value to fit an index.
  const TOPICS = `${items(5, 0, "topic text")} update items
    set topic = (select string_agg(md5(n::text), '') from generate_series(1, 128) n) || (id > 3)::text`;

  test("is guarded apart from one that differs only at its end, and approved", async () => {
    const db = await setup(TOPICS);
    const { runId, ...result } = await db.run(policy);
    expect(result).toMatchObject({ status: "held", rows: 2, holds: [{ matched: 3 }], errors: [] });
    expect(await approve({ config: fileOf(policy), database: db.sql, runId })).toMatchObject({ ok: true });
    expect(await db.count("items")).toBe(0);
  });

  test("can be the scope of a run, and its tenant", async () => {
    const db = await setup(TOPICS);
    const [group] = await db.column("select topic from items where id = 5");
    const result = await db.run({ ...policy, tenant: "select items.topic" }, { group });
    expect([result.status, await db.ids("items")]).toEqual(["done", [1, 2, 3]]);
  });
});
