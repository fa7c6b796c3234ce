import { items, oldItems, setup } from "../support/engine.ts";

const SCHEMA = `${items(8, 0, "shelf int")} update items set shelf = nullif((id - 1) / 2, 3);
  create table settings (shelf int, owner text, days jsonb, tracked bool);
  create table tombstones (id int);`;
const setting = (column) => `select ${column} from settings where shelf = items.shelf`;
const shelves = {
  ...oldItems,
  groupBy: "shelf",
  tenant: "select min(owner) from settings where shelf = items.shelf",
  expire: { after: { query: setting("days"), unit: "days", default: 30, max: 365 } },
};

test("each group has its own setting, and null is a group", async () => {
  const db = await setup(
    `${SCHEMA} insert into settings values (0, 'ann', '"200"'), (1, 'bob', '9999'), (2, 'cy', null);`,
  );
  expect(await db.run(shelves)).toMatchObject({ status: "done", rows: 4 });
  expect(await db.ids("items")).toEqual([1, 2, 3, 4]);
  expect(
    await db.sql`select group_key, tenant, rows::int, trigger from retention.cleanup_log order by 1`.values(),
  ).toEqual([
    ["2", "cy", 2, "library"],
    ["[null]", null, 2, "library"],
  ]);
});

describe.each([true, false])("with the guard %s", (guard) => {
  test.each([
    ["zero", "(1, 'bob', '0')", /"0"/],
    ["negative", "(1, 'bob', '-5')", /"-5"/],
    ["empty", `(1, 'bob', '""')`, /expire\.after/],
    ["several rows", "(1, 'bob', '5'), (1, 'bob', '6')", /more than one row/],
  ])("a setting that is %s stops its own group only, and fails the run", async (_, values, cause) => {
    const db = await setup(`${SCHEMA} insert into settings values ${values};`);
    const result = await db.run({ ...shelves, guard });
    expect(result).toMatchObject({ status: "failed", rows: 6, errors: [expect.stringMatching(cause)] });
    expect(await db.ids("items")).toEqual([3, 4]);
    expect(await db.column("select group_key from retention.cleanup_log where error is not null")).toEqual([
      "1",
    ]);
  });
});

test("a setting changed in the middle of a run applies to the next batch", async () => {
  const db = await setup(`${SCHEMA} insert into settings values (0, 'ann', '30');`);
  const policy = { ...shelves, pace: { batchSize: 1 } };
  await db.runWith(policy, () => db.sql`update settings set days = '365'`, { group: "0" });
  expect(await db.ids("items where shelf = 0")).toEqual([2]);
});

test("an action's switch is read for each group", async () => {
  const db = await setup(`${SCHEMA} insert into settings values (0, 'ann', null, true);`);
  const copy = {
    copy: { into: "tombstones", columns: { id: "id" } },
    if: { query: setting("tracked"), default: false },
  };
  expect(await db.run({ ...shelves, actions: [copy, "delete"] })).toMatchObject({ rows: 8 });
  expect(await db.ids("tombstones")).toEqual([1, 2]);
});

test("a copy is off while the action that it commits with is", async () => {
  const db = await setup(SCHEMA);
  const actions = [
    { copy: { into: "tombstones", columns: { id: "id" } } },
    { delete: {}, if: { query: "select false" } },
  ];
  expect(await db.run({ ...oldItems, actions })).toMatchObject({ status: "disabled", rows: 0 });
  expect(await db.count("tombstones")).toBe(0);
});

test("a scoped run touches only its group or tenant, and is logged even when it finds nothing", async () => {
  const db = await setup(`${SCHEMA} insert into settings values (0, 'ann'), (1, 'o''hara'), (2, 'o''hara');`);
  expect(await db.run(shelves, { tenant: "o'hara" })).toMatchObject({ rows: 4 });
  expect(await db.run(shelves, { group: 0 })).toMatchObject({ rows: 2 });
  const { runId } = await db.run(shelves, { group: 0, trigger: "sync" });
  expect(await db.ids("items")).toEqual([7, 8]);
  expect(
    await db.sql`select group_key, tenant, rows::int, trigger from retention.cleanup_log where run_id = ${runId}`.values(),
  ).toEqual([["0", "ann", 0, "sync"]]);
  expect(await db.run(shelves, { group: "1 or true" })).toMatchObject({ status: "refused", rows: 0 });
});

test("a scoped run reads its own rows, not the table", async () => {
  const db = await setup(`${items(10, 60_000, "shelf int")} update items set shelf = (id - 1) / 10;
    create index on items (shelf);
    create table shelves (id int primary key, owner int); insert into shelves select n, n from generate_series(0, 6000) n;
    create index on shelves (owner); analyze;
    create sequence reads;
    create function is_read(int) returns bool stable language plpgsql cost 1e6 as $$ begin return nextval('reads') > 0; end $$;`);
  const tenant = "select owner from shelves where id = items.shelf";
  const policy = { ...oldItems, groupBy: "shelf", tenant, expire: { beyondNewest: 4 }, where: "is_read(id)" };
  expect(await db.run(policy, { tenant: 0 })).toMatchObject({ rows: 6 });
  expect(Number((await db.column("select last_value from reads"))[0])).toBeLessThan(100);
});
