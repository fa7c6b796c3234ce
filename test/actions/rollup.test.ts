import { parsePolicyObject } from "../../lib/actions/index.ts";
import { migrate } from "../../lib/index.ts";
import { fileOf, items, oldItems, setup } from "../support/engine.ts";
import { checked, saying } from "../support/guarantees.ts";

const HITS = `${items(9, 1, "page text, bytes int")} update items set page = 'p' || id % 2, bytes = id;
  create table daily (page text, views bigint not null, bytes bigint, least int, most int, unique (page));`;
const ROLLUP = {
  into: "daily",
  by: { page: "page" },
  count: "views",
  sum: { bytes: "bytes" },
  min: { least: "bytes" },
  max: { most: "bytes" },
};
const rolling = (more = {}, rollup = ROLLUP) => ({ ...oldItems, actions: [{ rollup }, "delete"], ...more });
const totals = (db) => db.column("select daily::text from daily order by page");

test.each([
  ["in one statement", {}],
  ["in batches", { pace: { batchSize: 2 } }],
  ["by groups", { groupBy: "page" }],
])("the rows that go are added to their totals %s", async (_, more) => {
  const db = await setup(`${HITS} insert into daily values ('p0', 100, null, 3, 3)`);
  expect(await db.run(rolling(more))).toMatchObject({ status: "done", rows: 9 });
  expect(await totals(db)).toEqual(["(p0,104,20,2,8)", "(p1,5,25,1,9)"]);
});

test("two runs at once count each row once", async () => {
  const db = await setup(HITS);
  await migrate({ database: db.url });
  const policy = rolling({ pace: { batchSize: 1 } });
  await Promise.all([db.run(policy), db.run(policy, { database: db.url })]);
  expect(await totals(db)).toEqual(["(p0,4,20,2,8)", "(p1,5,25,1,9)"]);
});

test("a row that is blocked, refused by a trigger or has a null to group by is in no total", async () => {
  const db =
    await setup(`${HITS} create table pins (item_id int references items); insert into pins values (1);
    update items set page = null where id = 3;
    create function stay() returns trigger language plpgsql as 'begin return null; end';
    create trigger stay before delete on items for each row when (old.id = 5) execute function stay();`);
  expect(await db.run(rolling())).toMatchObject({
    rows: 6,
    blocked: 1,
    failed: 2,
    errors: expect.arrayContaining([saying(/NULLS NOT DISTINCT/)]),
  });
  expect(await totals(db)).toEqual(["(p0,4,20,2,8)", "(p1,2,16,7,9)"]);
});

test("a null to group by fails its row in the one statement too", async () => {
  const db = await setup(`${HITS} update items set page = null where id = 3`);
  expect(await db.run(rolling())).toMatchObject({ rows: 8, failed: 1 });
  expect(await db.count("daily")).toBe(2);
});

test("without a unique index it is refused, with the statement that makes one", async () => {
  const db = await setup(`${HITS} alter table daily drop constraint daily_page_key`);
  expect(await checked(db, rolling(), "error")).toEqual([saying(/CREATE UNIQUE INDEX ON daily \(page\);/)]);
});

test.each([
  [{ undo: "1 day" }, /counted twice/],
  [{ actions: [{ rollup: ROLLUP }, { set: { page: null } }] }, /no delete after it/],
])("it is refused with %j", (more, message) => {
  expect(() => parsePolicyObject(fileOf(rolling(more)))).toThrow(message);
});
