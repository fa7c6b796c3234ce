import { describe, expect, test } from "@jest/globals";
import { limitOf } from "../../lib/engine/allowance.ts";
import { approve } from "../../lib/index.ts";

import { fileOf, items, oldItems, setup } from "../support/engine.ts";

const release = (db, policy, runId) => approve({ config: fileOf(policy), database: db.sql, runId });

test.each([
  [{}, 100, 1000],
  [{}, 10_000, 5000],
  [{ maxShare: 0.29 }, 100, 29],
  [{ maxShare: 0 }, 100, 0],
  [{ maxRows: 7 }, 100, 7],
  [{ maxShare: 0.5, maxRows: 70 }, 100, 50],
])("the limit of %j on %i rows is %i", (limits, size, limit) => {
  expect(limitOf(limits, size)).toBe(limit);
});

test("a rule that suddenly matches 88% is held until approved, and plan still shows it", async () => {
  const db = await setup(items(2200, 300));
  const holds = [{ matched: 2200, size: 2500, limit: 1250 }];
  expect(await db.plan(oldItems)).toMatchObject({ status: "held", rows: 2200, holds });
  const held = await db.run(oldItems);
  expect(held).toMatchObject({ status: "held", rows: 0, holds });
  expect(await db.count("items")).toBe(2500);

  expect(await release(db, oldItems, held.runId)).toMatchObject({
    ok: true,
    policies: [{ rows: 2200, holds: [] }],
  });
  expect((await release(db, oldItems, held.runId)).error.message).toMatch(/Nothing .* is held/);
});

test("the default needs both half the table and 1,000 rows, and spares a policy of `at` alone", async () => {
  expect(await (await setup(items(1000))).run(oldItems)).toMatchObject({ status: "done", rows: 1000 });
  expect(await (await setup(items(1500, 1500))).run(oldItems)).toMatchObject({ status: "done", rows: 1500 });
  const expiring = { table: "items", expire: { at: "at" }, actions: ["delete"] };
  expect(await (await setup(items(1500))).run(expiring)).toMatchObject({ status: "done", rows: 1500 });
});

test("every matching row counts, whatever the cap", async () => {
  const db = await setup(items(2000));
  expect(await db.run({ ...oldItems, pace: { rowsPerRun: 10 } })).toMatchObject({ status: "held", rows: 0 });
});

test("statistics from when the table was large do not let a run through", async () => {
  const db = await setup(`${items(2000, 50_000)} alter table items set (autovacuum_enabled = off);
    analyze items; delete from items where id > 2100;`);
  expect(await db.run(oldItems)).toMatchObject({ status: "held", holds: [{ size: 2100 }] });
});

test("an approval covers the size that was shown, and not a much larger one or another policy", async () => {
  const db = await setup(items(20, 80));
  const policy = { ...oldItems, where: "true", guard: { maxRows: 10 } };
  const { runId } = await db.run(policy);
  await db.sql`update items set at = '2000-01-01' where id <= 60`;
  expect((await release(db, policy, runId)).policies).toMatchObject([
    { status: "held", rows: 0, holds: [{ matched: 60 }] },
  ]);
  expect((await release(db, { ...policy, where: "id > 0" }, runId)).policies).toMatchObject([
    { status: "held", rows: 0 },
  ]);
  expect(await db.count("items")).toBe(100);
});

describe("when the upstream list is emptied after the guard has counted", () => {
  const SCHEMA = `
    create table feeds (id int primary key, owner int);
    insert into feeds select n, n % 2 from generate_series(1, 40) n;
    create table upstream as select id from feeds where id > 4;`;
  const unlisted = {
    table: "feeds",
    where: "not exists (select from upstream where upstream.id = feeds.id)",
    actions: ["delete"],
  };

  test("the run is held when its budget is spent, and shows its new size", async () => {
    const db = await setup(SCHEMA);
    const policy = { ...unlisted, guard: { maxShare: "25%" } };
    const result = await db.runWith(policy, () => db.sql`delete from upstream`);
    expect(result).toMatchObject({ status: "held", rows: 0, holds: [{ matched: 40, limit: 10 }] });
    expect((await release(db, policy, result.runId)).policies).toMatchObject([{ status: "done", rows: 40 }]);
  });

  test("only the group whose budget is spent is held", async () => {
    const db = await setup(SCHEMA);
    const policy = { ...unlisted, groupBy: "owner", guard: { maxShare: "50%", per: "group" } };
    const result = await db.runWith(policy, () => db.sql`delete from upstream where id % 2 = 1`);
    expect(result).toMatchObject({
      status: "held",
      rows: 2,
      holds: [{ group: "1", matched: 20, limit: 10 }],
    });
    expect(await db.count("feeds where owner = 1")).toBe(20);
  });
});

test("a scoped run compares its own matches with the whole table", async () => {
  const db = await setup(`${items(30, 70, "shelf int")} update items set shelf = (id - 1) / 10;`);
  const policy = { ...oldItems, groupBy: "shelf", guard: { maxShare: "20%" } };
  expect(await db.run(policy)).toMatchObject({ status: "held" });
  expect(await db.run(policy, { group: 0 })).toMatchObject({ status: "done", rows: 10 });
});
